// What every contender fetches: 256 pages of 16 KiB from all over a store of 512 MiB, into pages
// all over the client's 64 MiB. Each page holds its number, which is checked.
#pragma once

#include <benchmark/benchmark.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <random>
#include <span>
#include <vector>

namespace bench {

inline constexpr std::size_t page_size = 16 << 10;
inline constexpr std::size_t request_pages = 256;
inline constexpr std::size_t store_pages = 32768;
inline constexpr std::size_t client_pages = 4096;

// Ordinary memory at its best: on huge pages, and touched.
inline std::span<std::byte> ordinary_pages(std::size_t count) {
  const std::size_t size = count * page_size;
  void* memory = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  ::madvise(memory, size, MADV_HUGEPAGE);
  std::fill_n(static_cast<char*>(memory), size, 1);
  return {static_cast<std::byte*>(memory), size};
}

inline std::span<std::uint64_t> words_of(std::byte* page) {
  return {reinterpret_cast<std::uint64_t*>(page), page_size / sizeof(std::uint64_t)};
}

struct Wanted {
  std::uint64_t page;  // of the store
  std::size_t offset;  // in the client's memory
};

// `fetch` takes a span of Wanted. One pass through the store comes first, and is not timed.
template <class Fetch>
void run_requests(benchmark::State& state, std::span<std::byte> memory, Fetch fetch) {
  std::vector<std::size_t> pages(store_pages), places(client_pages);
  std::iota(pages.begin(), pages.end(), 0);
  std::iota(places.begin(), places.end(), 0);
  std::ranges::shuffle(pages, std::mt19937{1});
  std::ranges::shuffle(places, std::mt19937{2});
  std::vector<Wanted> all(store_pages);
  for (std::size_t i = 0; i < all.size(); ++i)
    all[i] = {pages[i], places[i % client_pages] * page_size};

  std::size_t next = 0;
  bool right = true;
  const auto one_request = [&] {
    const auto request = std::span<const Wanted>{all}.subspan(next, request_pages);
    next = (next + request_pages) % all.size();
    fetch(request);
    for (const auto& [page, offset] : request)
      right = right && words_of(&memory[offset]).back() == page;
  };
  for (std::size_t i = 0; i < store_pages / request_pages; ++i) one_request();
  for (auto _ : state) one_request();
  if (!right) state.SkipWithError("wrong bytes");
}

}  // namespace bench
