// What a cached map() is measured against: a hit in UCX's registration cache.
#include "cache/ucx_rcache.hpp"
#include "share/ping_pong.hpp"

namespace {

// A page apart, so that UCX keeps each as a region of its own.
void hit_regions(benchmark::State& state, std::size_t count, std::size_t size) {
  const std::size_t stride = size + 4096;
  const bench::HeapBuffer buffer(count * stride);
  bench::UcxRcache cache;
  const auto hit_each = [&, first = buffer.bytes().data()] {
    for (std::size_t i = 0; i < count; ++i) cache.put(cache.get(first + i * stride, size));
  };
  hit_each();
  while (state.KeepRunningBatch(static_cast<benchmark::IterationCount>(count))) hit_each();
}

void map(benchmark::State& state) { hit_regions(state, 1, state.range(0)); }
void map_many(benchmark::State& state) { hit_regions(state, state.range(0), 4096); }
BENCHMARK(map)->Arg(4 << 10)->Arg(256 << 20);
BENCHMARK(map_many)->Arg(1000);

}  // namespace
