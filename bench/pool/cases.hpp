// The cases, written once for every contender.
//
// A Heap has allocate(size), which gives a Block, address(block), free(block), and, if it can be
// shared, join() for a forked child. A Line carries a message of 64 bytes each way.
#pragma once

#include <benchmark/benchmark.h>

#include <array>
#include <cmath>
#include <cstdint>
#include <random>
#include <vector>

#include "pool/partner.hpp"

namespace bench {

inline constexpr std::size_t heap_size = std::size_t{3} << 30;
using Message = std::array<std::uint64_t, 8>;

// A size that the compiler cannot fold into the allocator.
inline std::size_t small_size() {
  static volatile std::size_t size = 64;
  return size;
}

// Every block is written to, as by a program that uses it.
template <class Heap>
[[gnu::always_inline]] inline typename Heap::Block allocate_and_write(Heap& heap,
                                                                      std::size_t size) {
  auto block = heap.allocate(size);
  *reinterpret_cast<volatile std::uint64_t*>(Heap::address(block)) = size;
  return block;
}

template <class Heap>
[[gnu::always_inline]] inline void allocate_and_free(Heap& heap) {
  auto block = allocate_and_write(heap, small_size());
  heap.free(block);
}

template <class Heap>
void small(benchmark::State& state) {
  Heap heap;
  for (auto _ : state) allocate_and_free(heap);
}

// The blocks live in memory, as in a table of requests in flight, and not in registers.
template <class Heap>
void kept(benchmark::State& state) {
  constexpr std::size_t live = 64;
  Heap heap;
  std::vector<typename Heap::Block> blocks;
  blocks.reserve(live);
  while (blocks.size() < live) blocks.push_back(heap.allocate(small_size()));
  std::size_t next = 0;
  for (auto _ : state) {
    auto& block = blocks[next++ % live];
    heap.free(block);
    block = allocate_and_write(heap, small_size());
  }
  for (auto& block : blocks) heap.free(block);
}

// The same, filling a vector and then emptying it.
template <class Heap>
void batch(benchmark::State& state) {
  constexpr std::size_t length = 64;
  Heap heap;
  std::vector<typename Heap::Block> blocks;
  while (state.KeepRunningBatch(length)) {
    for (std::size_t index = 0; index < length; ++index) {
      blocks.push_back(allocate_and_write(heap, small_size()));
    }
    for (auto& block : blocks) heap.free(block);
    blocks.clear();
  }
}

// Replaces random blocks. Sizes are log-uniform: each doubling is as likely as the next.
template <class Heap, std::size_t live, int lowest_power, int highest_power>
void churn(benchmark::State& state) {
  struct Step {
    std::uint32_t victim;
    std::uint32_t size;
  };
  std::mt19937 random{1};
  std::uniform_real_distribution<double> power{lowest_power, highest_power};
  constexpr std::size_t step_count = 1 << 18;
  std::vector<Step> steps(step_count);
  for (Step& step : steps) {
    step = {static_cast<std::uint32_t>(random() % live),
            static_cast<std::uint32_t>(std::exp2(power(random)))};
  }

  Heap heap;
  if constexpr (requires { heap.warm_up(); }) heap.warm_up();
  std::vector<typename Heap::Block> blocks;
  blocks.reserve(live);
  while (blocks.size() < live) blocks.push_back(heap.allocate(steps[blocks.size()].size));
  std::size_t next = 0;
  const auto replace = [&]() __attribute__((always_inline)) {
    const Step step = steps[next++ % step_count];
    heap.free(blocks[step.victim]);
    blocks[step.victim] = allocate_and_write(heap, step.size);
  };
  for (std::size_t step = 0; step < step_count; ++step) replace();
  for (auto _ : state) replace();
  for (auto& block : blocks) heap.free(block);
}

template <class Heap>
void two_processes(benchmark::State& state) {
  Heap heap;
  const Partner partner{[&](auto ready) {
    Heap own = heap.join();
    ready();
    for (;;) allocate_and_free(own);
  }};
  for (auto _ : state) allocate_and_free(heap);
}

template <class Line>
void round_trip(benchmark::State& state) {
  Line line;
  const Partner partner{[&](auto ready) {
    auto far_end = line.end(1);
    ready();
    for (;;) far_end.send(far_end.receive());
  }};
  auto near_end = line.end(0);
  Message message{};
  for (auto _ : state) {
    const std::uint64_t number = ++message.back();
    near_end.send(message);
    require(near_end.receive().back() == number, "the echo differs");
  }
}

inline bool add(const char* name, void (*run)(benchmark::State&)) {
  return benchmark::RegisterBenchmark(name, run)->UseRealTime() != nullptr;
}

inline constexpr std::size_t touched_size = std::size_t{256} << 20;

// The first turn is not counted: a virtual machine may have to get the pages from its host.
template <auto time_a_turn>
bool add_first_touch() {
  const auto run = [](benchmark::State& state) {
    time_a_turn();
    for (auto _ : state) state.SetIterationTime(time_a_turn().count());
  };
  return benchmark::RegisterBenchmark("first_touch", run)->Iterations(2)->UseManualTime() !=
         nullptr;
}

template <class Heap>
bool add_cases_of_one_process() {
  return add("small", small<Heap>) && add("kept", kept<Heap>) && add("batch", batch<Heap>) &&
         add("mixed", churn<Heap, 10000, 6, 20>);
}

template <class Heap>
bool add_cases_of_shared_heap() {
  return add_cases_of_one_process<Heap>() && add("large", churn<Heap, 100, 20, 26>) &&
         add("two_processes", two_processes<Heap>);
}

}  // namespace bench
