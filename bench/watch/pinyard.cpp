#include <pinyard/cache.hpp>
#include <pinyard/registrars/uring.hpp>

#include "watch/cases.hpp"
#include "watch/pinned_read.hpp"

namespace {

using namespace pinyard;

struct NullRegistrar {
  using Key = void*;
  static Result<Key> pin(const PinRequest& /*unused*/) { return nullptr; }
  static void unpin(Key /*unused*/) {}
};

template <Watch mode>
class Contender {
 public:
  [[gnu::always_inline]] void use(void* address, std::size_t size) {
    const auto registration = cache_.acquire({address, size}, Access::local_write);
    if (!registration) throw std::runtime_error("acquire failed");
    benchmark::DoNotOptimize(registration->key());
  }
  std::uint64_t misses() const { return cache_.stats().misses; }

 private:
  Cache<void*> cache_ = make_cache(NullRegistrar{}, {.watch = mode}).value();
};

void read_through_cache(benchmark::State& state) {
  bench::PinnedRead reader{static_cast<std::size_t>(state.range(0))};
  auto cache = make_cache(UringRegistrar::create(reader.ring(), 1).value()).value();
  const Buffer buffer{reader.buffer().iov_base, reader.buffer().iov_len};
  for ([[maybe_unused]] auto round : state) {
    reader.read_into(cache.acquire(buffer, Access::local_write).value().key());
  }
}

const bool registered = bench::register_cache_cases<Contender<Watch::automatic>>();
const bool unrelated = bench::register_unrelated_cases<Contender<Watch::automatic>>();
BENCHMARK(bench::hit_on_mapping<Contender<Watch::strict>>)->Name("hit/strict");
BENCHMARK(read_through_cache)
    ->Name("read")
    ->Arg(bench::small_buffer)
    ->Arg(bench::large_buffer)
    ->UseRealTime();

}  // namespace
