// The ping-pong that every contender plays, between two processes on two cores.
//
// One iteration is one way, and all of it is timed: the sender rewrites every byte of its buffer,
// the contender moves it into the receiver's heap, and the receiver reads and checks every byte.
// A Rank has outgoing(), send() and receive().
#pragma once

#include <benchmark/benchmark.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <span>

namespace bench {

inline constexpr int warm_up_rounds = 2;

inline void ping_pong_sizes(benchmark::internal::Benchmark* cases) {
  for (const int log_size : {6, 9, 12, 15, 18, 20, 22, 24, 28}) cases->Arg(1L << log_size);
  cases->UseRealTime();
}

class HeapBuffer {
 public:
  explicit HeapBuffer(std::size_t size)
      : memory_{static_cast<std::byte*>(std::aligned_alloc(4096, (size + 4095) / 4096 * 4096))},
        size_{size} {}
  std::span<std::byte> bytes() const { return {memory_.get(), size_}; }

 private:
  struct Free {
    void operator()(std::byte* memory) const { std::free(memory); }
  };
  std::unique_ptr<std::byte, Free> memory_;
  std::size_t size_;
};

template <class Rank>
void serve(Rank& rank, std::uint8_t stamp) {
  const std::span<std::byte> bytes = rank.outgoing();
  std::memset(bytes.data(), stamp, bytes.size());
  rank.send();
}

template <class Rank>
void take(Rank& rank, std::uint8_t stamp) {
  const std::span<const std::byte> bytes = rank.receive();
  // Each byte equals the one a cache line on, and the first line has the stamp.
  std::byte first[64];
  std::memset(first, stamp, sizeof first);
  if (std::memcmp(bytes.data(), first, sizeof first) != 0 ||
      std::memcmp(bytes.data(), bytes.data() + sizeof first, bytes.size() - sizeof first) != 0) {
    std::fputs("wrong bytes arrived\n", stderr);
    std::abort();
  }
}

template <class Rank>
void ping(Rank& rank, benchmark::State& state) {
  std::uint8_t stamp = 0;
  const auto play_round = [&] {
    serve(rank, ++stamp);
    take(rank, stamp);
  };
  for (int round = 0; round < warm_up_rounds; ++round) play_round();
  while (state.KeepRunningBatch(2)) play_round();
}

template <class Rank>
void pong(Rank& rank, std::int64_t rounds) {
  for (std::uint8_t stamp = 1; rounds-- > 0; ++stamp) {
    take(rank, stamp);
    serve(rank, stamp);
  }
}

}  // namespace bench
