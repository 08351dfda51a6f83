// The cases that several contenders share. A Contender has use(address, size), which acquires a
// registration and releases it, and misses().
#pragma once

#include <benchmark/benchmark.h>
#include <malloc.h>
#include <sys/mman.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <vector>

namespace bench {

inline constexpr std::size_t page = 4096;
inline constexpr std::size_t small_buffer = 64 << 10;
inline constexpr std::size_t large_buffer = 1 << 20;

class Mapped {
 public:
  explicit Mapped(std::size_t size)
      : size_{size},
        data_{mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)} {
    if (data_ == MAP_FAILED) throw std::runtime_error("mmap failed");
  }
  Mapped(const Mapped&) = delete;
  Mapped& operator=(const Mapped&) = delete;
  ~Mapped() { munmap(data_, size_); }

  char* data() const { return static_cast<char*>(data_); }
  void touch() const {
    for (std::size_t offset = 0; offset < size_; offset += page) data()[offset] = 1;
    benchmark::ClobberMemory();
  }

 private:
  std::size_t size_;
  void* data_;
};

// Nothing touches the pages, so the system calls are as cheap as they get and a hook shows most.
template <class Contender>
void unrelated_map_unmap(benchmark::State& state) {
  Contender contender;
  constexpr std::size_t regions = 1000;
  const Mapped cached{2 * regions * page};
  for (std::size_t i = 0; i < regions; ++i) {
    mprotect(cached.data() + 2 * i * page, page, PROT_NONE);
  }
  for (std::size_t i = 0; i < regions; ++i) contender.use(cached.data() + (2 * i + 1) * page, page);
  for ([[maybe_unused]] auto round : state) const Mapped other{small_buffer};
}

// Each round grows the heap and has glibc trim it, above a buffer that was acquired once.
template <class Contender>
void unrelated_malloc_free(benchmark::State& state) {
  mallopt(M_TRIM_THRESHOLD, 128 << 10);  // the default, which an earlier case may have raised
  Contender contender;
  std::vector<char> buffer(2 * page);
  contender.use(buffer.data(), buffer.size());
  for ([[maybe_unused]] auto round : state) {
    std::array<char*, 8> arrays{};
    for (std::size_t i = 0; i < arrays.size(); ++i) {
      arrays[i] = new char[60'000 + 5'700 * i];
      benchmark::DoNotOptimize(*arrays[i] = 1);
    }
    for (char* array : arrays) delete[] array;
  }
}

template <class Contender>
void unrelated_dontneed(benchmark::State& state) {
  Contender contender;
  constexpr std::size_t pages = 4096;
  const Mapped arena{pages * page};
  contender.use(arena.data(), small_buffer);
  std::size_t next = 0;
  for ([[maybe_unused]] auto round : state) {
    char* const other = arena.data() + small_buffer + next++ * 7 % (pages / 2) * page;
    benchmark::DoNotOptimize(*other = 1);
    madvise(other, page, MADV_DONTNEED);
  }
}

template <class Contender>
bool register_unrelated_cases() {
  using benchmark::RegisterBenchmark;
  RegisterBenchmark("unrelated", unrelated_map_unmap<Contender>);
  RegisterBenchmark("malloc", unrelated_malloc_free<Contender>)
      ->Threads(1)
      ->Threads(2)
      ->UseRealTime();
  RegisterBenchmark("dontneed", unrelated_dontneed<Contender>)->UseRealTime();
  return true;
}

// A real pin faults the pages in, so `touched` is the case that applications meet.
template <class Contender, bool touched, bool twice = true>
void map_acquire_unmap(benchmark::State& state) {
  Contender contender;
  const auto size = static_cast<std::size_t>(state.range(0));
  for ([[maybe_unused]] auto round : state) {
    const Mapped buffer{size};
    if (touched) buffer.touch();
    contender.use(buffer.data(), size);
    if (twice) contender.use(buffer.data(), size);
  }
  if (contender.misses() != static_cast<std::uint64_t>(state.iterations())) {
    state.SkipWithError("each buffer must miss once and then hit");
  }
}

template <class Contender>
void hit(benchmark::State& state, void* buffer) {
  Contender contender;
  contender.use(buffer, page);
  for ([[maybe_unused]] auto round : state) {
    benchmark::DoNotOptimize(buffer);
    contender.use(buffer, page);
  }
  if (contender.misses() != 1) state.SkipWithError("the buffer was not cached");
}

template <class Contender>
void hit_on_heap(benchmark::State& state) {
  std::vector<char> buffer(page);
  hit<Contender>(state, buffer.data());
}

template <class Contender>
void hit_on_stack(benchmark::State& state) {
  char buffer[page] = {};
  hit<Contender>(state, buffer);
}

template <class Contender>
void hit_on_mapping(benchmark::State& state) {
  hit<Contender>(state, Mapped{page}.data());
}

template <class Contender>
bool register_cache_cases() {
  using benchmark::RegisterBenchmark;
  RegisterBenchmark("churn", map_acquire_unmap<Contender, true>)
      ->Arg(small_buffer)
      ->Arg(large_buffer);
  RegisterBenchmark("churn_untouched", map_acquire_unmap<Contender, false>)->Arg(small_buffer);
  RegisterBenchmark("single_use", map_acquire_unmap<Contender, false, false>)->Arg(small_buffer);
  RegisterBenchmark("hit/heap", hit_on_heap<Contender>);
  RegisterBenchmark("hit/stack", hit_on_stack<Contender>);
  RegisterBenchmark("hit/mmap", hit_on_mapping<Contender>);
  return true;
}

}  // namespace bench
