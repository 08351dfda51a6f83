// What malloc() and fork() cost, with and without `pinyard run`.

#include <benchmark/benchmark.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <vector>

namespace {

// Writes one byte, or all of them.
void allocate(benchmark::State& state, bool fills) {
  const auto size = static_cast<std::size_t>(state.range(0));
  for (auto _ : state) {
    void* block = std::malloc(size);
    std::memset(block, 1, fills ? size : 1);
    benchmark::DoNotOptimize(block);
    benchmark::ClobberMemory();
    std::free(block);
  }
}
BENCHMARK_CAPTURE(allocate, touch, false)->Arg(64)->Arg(1 << 20);
BENCHMARK_CAPTURE(allocate, fill, true)->Arg(64 << 20)->UseRealTime();

void fork_and_wait(benchmark::State& state) {
  std::vector<char> heap(state.range(0), 1);
  benchmark::DoNotOptimize(heap.data());
  for (auto _ : state) {
    const pid_t child = ::fork();
    if (child == 0) ::_exit(0);
    if (child < 0 || ::waitpid(child, nullptr, 0) != child) return state.SkipWithError("no fork");
  }
}
BENCHMARK(fork_and_wait)->Arg(64 << 20)->UseRealTime();

}  // namespace
