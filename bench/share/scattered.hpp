// 256 pieces that lie scattered over an arena, copied to or from one local buffer.
//
// The lists are made beforehand. "Cold" cases go round enough of them that the arena's lines have
// left the caches; "warm" ones repeat one list. The arena is this process's own: a connection to
// oneself, and process_vm_readv() on oneself, take the same paths as any other.
#pragma once

#include <benchmark/benchmark.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <vector>

#include <pinyard/pool.hpp>
#include <pinyard/share.hpp>

#include "share/ping_pong.hpp"

namespace bench {

struct Scattered {
  static constexpr std::size_t pieces = 256;
  static constexpr std::size_t arena_size = 256 << 20;
  enum Flags { pool = 0, heap = 1, writes = 2, warm = 4 };

  Scattered(std::size_t piece_size, int with)
      : size{piece_size}, flags{with}, local{pieces * size} {
    if ((flags & heap) == 0) {
      auto shared = pinyard::Pool::create({.size = arena_size + (8 << 20), .shared = true}).value();
      block = shared.allocate(arena_size, 4096).value();
    }
    arena = block ? block.buffer().writable_bytes() : ordinary.bytes();
    std::ranges::fill(arena, std::byte{1});
    std::ranges::fill(local.bytes(), static_cast<std::byte>((flags & writes) != 0));
    // Sharing a block puts it on huge pages, which every contender should have.
    if (block) pinyard::Endpoint::create().value().share(arena, pinyard::Access::none).value();
    offsets.resize(arena_size / size);
    std::iota(offsets.begin(), offsets.end(), 0);
    std::shuffle(offsets.begin(), offsets.end(), std::mt19937{1});
    offsets.resize(std::min(offsets.size(), pieces * ((flags & warm) != 0 ? 1 : 1024)));
    for (std::size_t& offset : offsets) offset *= size;
  }

  std::byte* here(std::size_t index) const { return &local.bytes()[index % pieces * size]; }

  // `copy(first)` moves the pieces from that index on. Both ends of each are then used.
  template <class Copy>
  void run(benchmark::State& state, Copy copy) const {
    for (std::size_t first = 0; first < offsets.size(); first += pieces) copy(first);
    std::size_t first = 0;
    for (auto _ : state) {
      copy(first);
      std::byte seen{1};
      for (std::size_t i = 0; i < pieces; ++i) seen &= here(i)[0] & here(i)[size - 1];
      if (seen != std::byte{1}) std::abort();
      first = (first + pieces) % offsets.size();
    }
  }

  const std::size_t size;
  const int flags;
  HeapBuffer local;
  HeapBuffer ordinary{arena_size};
  pinyard::Block block;
  std::span<std::byte> arena;
  std::vector<std::size_t> offsets;
};

inline bool register_scattered(void (*run)(benchmark::State&, int flags)) {
  for (const auto& [name, flags] : {std::pair<const char*, int>{"read_pool_list", Scattered::pool},
                                    {"write_pool_list", Scattered::writes},
                                    {"read_warm_pool_list", Scattered::warm},
                                    {"read_heap_list", Scattered::heap},
                                    {"write_heap_list", Scattered::heap | Scattered::writes}}) {
    benchmark::RegisterBenchmark(name, run, flags)->Arg(256)->Arg(4 << 10)->Arg(64 << 10);
  }
  return true;
}

}  // namespace bench
