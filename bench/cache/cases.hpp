// The cases, the same for every contender. A Contender is made with a limit on its entries (or
// SIZE_MAX), acquires and releases in use() or in hold() and release(), and counts its misses.
// Registering costs nothing, so the figures are the cache's alone.
#pragma once

#include <benchmark/benchmark.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <optional>
#include <stdexcept>
#include <thread>
#include <vector>

namespace bench {

// Pages of ordinary private memory, with a page between them so that no cache merges them.
class Regions {
 public:
  static constexpr std::size_t size = 4096;

  explicit Regions(std::size_t count)
      : bytes_(2 * size * count),
        base_(mmap(nullptr, bytes_, PROT_READ | PROT_WRITE,
                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)) {
    if (base_ == MAP_FAILED) throw std::runtime_error("cannot map the regions");
  }
  Regions(const Regions&) = delete;
  Regions& operator=(const Regions&) = delete;
  ~Regions() { munmap(base_, bytes_); }

  void* operator[](std::size_t index) const { return static_cast<char*>(base_) + 2 * size * index; }

 private:
  std::size_t bytes_;
  void* base_;
};

template <class Contender>
struct Warmed {
  explicit Warmed(std::size_t count, std::size_t limit = SIZE_MAX) : regions(count), cache(limit) {
    for (std::size_t i = 0; i < count; ++i) use(i);
    warm_misses = cache.misses();
  }

  // The compiler must not know the address or the size.
  [[gnu::always_inline]] void use(std::size_t index) {
    void* address = regions[index];
    std::size_t size = Regions::size;
    asm volatile("" : "+r"(address), "+r"(size));
    cache.use(address, size);
  }

  void expect_misses(benchmark::State& state, std::size_t expected) {
    if (cache.misses() - warm_misses != expected) state.SkipWithError("wrong number of misses");
  }

  Regions regions;
  Contender cache;
  std::size_t warm_misses = 0;
};

// pinyard watches no memory under valgrind, so instructions are counted with Watch::manual.
inline bool under_valgrind() {
  const char* preloaded = std::getenv("LD_PRELOAD");
  return preloaded != nullptr && std::strstr(preloaded, "vgpreload") != nullptr;
}

class Random {
 public:
  std::size_t below(std::uint64_t bound) {
    state_ = state_ * 6364136223846793005U + 1442695040888963407U;
    return (state_ >> 32U) * bound >> 32U;
  }

 private:
  std::uint64_t state_ = 1;
};

template <class Contender>
void hot(benchmark::State& state) {
  Warmed<Contender> warmed(1);
  for (auto _ : state) warmed.use(0);
  warmed.expect_misses(state, 0);
}

template <class Contender>
void random_among(benchmark::State& state) {
  const auto count = static_cast<std::uint64_t>(state.range(0));
  Warmed<Contender> warmed(count);
  Random random;
  for (auto _ : state) warmed.use(random.below(count));
  warmed.expect_misses(state, 0);
}

// So many requests are in flight, on 256 regions. They complete in random order, `batch` at a time,
// and then as many start. An iteration is one release and one hit.
template <class Contender, std::size_t batch>
void in_flight(benchmark::State& state) {
  constexpr std::size_t count = 256;
  const auto depth = static_cast<std::size_t>(state.range(0));
  Warmed<Contender> warmed(count);
  std::vector<typename Contender::Held> held(depth);
  const auto start = [&](std::size_t request) __attribute__((always_inline)) {
    held[request] = warmed.cache.hold(warmed.regions[request % count], Regions::size);
  };
  std::vector<std::uint16_t> requests(depth);
  std::iota(requests.begin(), requests.end(), 0);
  for (const std::size_t request : requests) start(request);
  std::vector<std::uint16_t> order;
  for (Random random; order.size() < 1U << 15U;) {
    for (std::size_t i = 0; i < batch; ++i) {
      std::swap(requests[i], requests[i + random.below(depth - i)]);
      order.push_back(requests[i]);
    }
  }
  while (state.KeepRunningBatch(std::ssize(order))) {
    for (const std::uint16_t* at = order.data(); at != order.data() + order.size(); at += batch) {
      for (std::size_t i = 0; i < batch; ++i) warmed.cache.release(held[at[i]]);
      for (std::size_t i = 0; i < batch; ++i) start(at[i]);
    }
  }
  for (auto& each : held) warmed.cache.release(each);
  warmed.expect_misses(state, 0);
}

// The argument is the number of regions that the two threads divide between them.
template <class Contender>
void two_threads(benchmark::State& state) {
  static std::optional<Warmed<Contender>> warmed;  // the loop's ends are barriers
  if (state.thread_index() == 0) warmed.emplace(state.range(0));
  const auto index = static_cast<std::size_t>(state.thread_index() % state.range(0));
  for (auto _ : state) warmed->use(index);
  if (state.thread_index() != 0) return;
  warmed->expect_misses(state, 0);
  warmed.reset();
}

// With the argument 1, another thread has used the cache, so eviction must look out for its holds.
template <class Contender>
void miss_and_evict(benchmark::State& state) {
  constexpr std::size_t room = 1000;
  constexpr std::size_t count = 4096;
  Warmed<Contender> warmed(count, room);
  if (state.range(0) == 1) std::jthread([&] { warmed.use(count - 1); }).join();
  std::size_t next = 0;
  for (auto _ : state) warmed.use(next++ % count);
  warmed.expect_misses(state, next);
}

template <class Contender>
bool register_cases() {
  using benchmark::RegisterBenchmark;
  RegisterBenchmark("hot", hot<Contender>);
  RegisterBenchmark("random", random_among<Contender>)->Arg(1000)->Arg(100'000);
  RegisterBenchmark("in_flight", in_flight<Contender, 1>)->Arg(1)->Arg(4)->Arg(256)->Arg(4096);
  RegisterBenchmark("in_flight_by_32", in_flight<Contender, 32>)->Arg(4096);
  RegisterBenchmark("two_threads", two_threads<Contender>)
      ->Arg(1)
      ->Arg(2)
      ->Threads(2)
      ->UseRealTime();
  RegisterBenchmark("miss_and_evict", miss_and_evict<Contender>)->Arg(0)->Arg(1);
  return true;
}

}  // namespace bench
