#include <cstdlib>

#include <pinyard/cache.hpp>

#include "cache/cases.hpp"
#include "cache/free_cache.hpp"

namespace {

using bench::free_cache;

class Pinyard {
 public:
  explicit Pinyard(std::size_t limit)
      : cache_(free_cache(
            limit, bench::under_valgrind() ? pinyard::Watch::manual : pinyard::Watch::automatic)) {}

  [[gnu::always_inline]] void use(void* address, std::size_t size) {
    const auto held = cache_.acquire({address, size}, pinyard::Access::local_write);
    if (!held) std::abort();
    const void* key = held->key();
    asm volatile("" : : "r"(key));
  }

  using Held = pinyard::Registration<void*>;
  [[gnu::always_inline]] Held hold(void* address, std::size_t size) {
    return cache_.acquire({address, size}, pinyard::Access::local_write).value();
  }
  [[gnu::always_inline]] static void release(Held& held) { held.reset(); }

  std::size_t misses() const { return cache_.stats().misses; }

 private:
  pinyard::Cache<void*> cache_;
};

// The region starts at an odd page, where it takes the most cells of the index.
void register_and_drop(benchmark::State& state) {
  auto cache = free_cache(SIZE_MAX, pinyard::Watch::manual);
  const pinyard::Buffer region(pinyard::Memory::host, 0x1234'5678'9000,
                               static_cast<std::size_t>(state.range(0)) << 10U);
  for (auto _ : state) {
    cache.acquire(region, pinyard::Access::local_write).value();
    cache.invalidate(region);
  }
}
BENCHMARK(register_and_drop)->ArgName("KiB")->Arg(4)->Arg(1 << 10)->Arg(64 << 20);

// What the cases cost with no cache at all.
struct NoCache {
  explicit NoCache(std::size_t /*limit*/) {}
  static void use(void* /*address*/, std::size_t /*size*/) {}
  static std::size_t misses() { return 0; }
};
BENCHMARK(bench::hot<NoCache>)->Name("harness/hot");
BENCHMARK(bench::random_among<NoCache>)->Name("harness/random")->Arg(1000);

const bool registered = bench::register_cases<Pinyard>();

}  // namespace
