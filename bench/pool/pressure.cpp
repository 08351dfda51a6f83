// A full pool, and the first touch of a large block.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <random>
#include <vector>

#include <pinyard/cache.hpp>
#include <pinyard/pool.hpp>
#include <pinyard/registrars/mlock.hpp>

#include "pool/cases.hpp"

namespace bench {
namespace {

using Clock = std::chrono::steady_clock;

// The time that is reported is the 99th percentile of the calls.
template <std::size_t gibibytes, bool frees>
void full_pool(benchmark::State& state) {
  constexpr std::size_t size = 1500;
  auto pool = pinyard::Pool::create({.size = gibibytes << 30, .shared = true}).value();
  auto other = pinyard::Pool::attach(pool.descriptor()).value();
  std::vector<pinyard::Block> blocks;
  blocks.reserve((gibibytes << 30) / size);
  while (auto block = pool.allocate(size)) blocks.push_back(std::move(*block));

  std::mt19937 random{1};
  std::vector<std::chrono::duration<double>> times(20'000);
  for (auto _ : state) {
    for (auto& time : times) {
      pinyard::Block& place = blocks[random() % blocks.size()];
      pinyard::Block freed;
      if (frees) {
        place.buffer().writable_bytes()[0] = std::byte{1};  // The page's first touch is not timed.
        freed = other.take(place.give().value()).value();
      }
      const auto start = Clock::now();
      freed.reset();
      auto block = pool.allocate(size);
      if (block) block->buffer().writable_bytes()[0] = std::byte{2};
      time = Clock::now() - start;
      require(block.has_value() == frees, "the pool is not full");
      if (block) place = std::move(*block);
    }
    std::ranges::sort(times);
    state.SetIterationTime(times[times.size() * 99 / 100].count());
  }
  state.counters["median_us"] = times[times.size() / 2].count() * 1e6;
  state.counters["worst_us"] = times.back().count() * 1e6;
}

// Allocating is timed too, since that is where the huge pages come from.
std::chrono::duration<double> time_first_touch() {
  auto pool = pinyard::Pool::create({.size = 4 * touched_size, .shared = true}).value();
  const auto start = Clock::now();
  const pinyard::Block block = pool.allocate(touched_size).value();
  std::memset(block.buffer().writable_bytes().data(), 1, touched_size);
  return Clock::now() - start;
}

// A fresh pool is registered and then written. A page size of 0 lets it have huge pages.
// The first turn is not counted: a virtual machine may have to get the pages from its host.
template <std::size_t page_size>
void register_fresh_pool(benchmark::State& state) {
  auto cache = pinyard::make_cache(pinyard::MlockRegistrar{}).value();
  std::chrono::duration<double> time{};
  for (int turn = 0; turn < 2; ++turn) {
    const auto pool =
        pinyard::Pool::create({.size = touched_size, .shared = true, .page_size = page_size})
            .value();
    const auto start = Clock::now();
    const auto held = cache.acquire(pool.extent(), pinyard::Access::local_write);
    if (!held) return state.SkipWithError("RLIMIT_MEMLOCK is too small");
    std::memset(pool.extent().writable_bytes().data(), 1, touched_size);
    time = Clock::now() - start;
  }
  for (auto _ : state) state.SetIterationTime(time.count());
}

bool add_timed(const char* name, void (*run)(benchmark::State&)) {
  return benchmark::RegisterBenchmark(name, run)->Iterations(1)->UseManualTime() != nullptr;
}

[[maybe_unused]] const bool added_pressure =
    add_timed("refusal_1", full_pool<1, false>) && add_timed("refusal_10", full_pool<10, false>) &&
    add_timed("replace_1", full_pool<1, true>) && add_timed("replace_10", full_pool<10, true>) &&
    add_timed("register_huge", register_fresh_pool<0>) &&
    add_timed("register_small", register_fresh_pool<4096>) && add_first_touch<time_first_touch>();

}  // namespace
}  // namespace bench
