// What a cached map() is measured against: a hit in UCX's registration cache.
#include "cache/ucx_rcache.hpp"
#include "share/ping_pong.hpp"

namespace {

void map(benchmark::State& state) {
  const bench::HeapBuffer buffer(state.range(0));
  const auto bytes = buffer.bytes();
  bench::UcxRcache cache;
  cache.put(cache.get(bytes.data(), bytes.size()));
  for ([[maybe_unused]] auto iteration : state) cache.put(cache.get(bytes.data(), bytes.size()));
}
BENCHMARK(map)->Arg(4 << 10)->Arg(256 << 20);

}  // namespace
