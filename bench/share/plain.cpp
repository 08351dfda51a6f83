// The limits: one unchecked copy by the processor, and one by the kernel.
#include <sys/uio.h>

#include "share/court.hpp"

namespace {

class Memcpy {
 public:
  Memcpy(bench::Court& court, std::size_t size, std::byte* shared)
      : court_{court},
        outgoing_{shared + court.side * stride(size), size},
        theirs_{shared + (1 - court.side) * stride(size)},
        incoming_{size} {}

  static std::size_t stride(std::size_t size) { return std::max<std::size_t>(size, 4096); }

  std::span<std::byte> outgoing() const { return outgoing_; }
  void send() { court_.signal(); }
  std::span<const std::byte> receive() {
    court_.await();
    std::memcpy(incoming_.bytes().data(), theirs_, outgoing_.size());
    return incoming_.bytes();
  }

 private:
  bench::Court& court_;
  std::span<std::byte> outgoing_;
  const std::byte* theirs_;
  bench::HeapBuffer incoming_;
};

class BareCma {
 public:
  BareCma(bench::Court& court, std::size_t size) : court_{court}, outgoing_{size}, incoming_{size} {
    ::prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    const Where own{::getpid(), {outgoing().data(), size}};
    std::memcpy(&theirs_, court.exchange(std::as_bytes(std::span{&own, 1})).data(), sizeof own);
  }

  std::span<std::byte> outgoing() const { return outgoing_.bytes(); }
  void send() { court_.signal(); }
  std::span<const std::byte> receive() {
    court_.await();
    const iovec into{incoming_.bytes().data(), incoming_.bytes().size()};
    const ssize_t copied = ::process_vm_readv(theirs_.pid, &into, 1, &theirs_.bytes, 1, 0);
    bench::require(copied == static_cast<ssize_t>(into.iov_len), "process_vm_readv");
    return incoming_.bytes();
  }

 private:
  struct Where {
    pid_t pid;
    iovec bytes;
  };

  bench::Court& court_;
  bench::HeapBuffer outgoing_;
  bench::HeapBuffer incoming_;
  Where theirs_{};
};

void pool(benchmark::State& state) {
  const std::size_t size = 2 * Memcpy::stride(state.range(0));
  void* shared = bench::shared_memory(size);
  bench::play<Memcpy>(state, static_cast<std::byte*>(shared));
  ::munmap(shared, size);
}
void heap(benchmark::State& state) { bench::play<BareCma>(state); }
BENCHMARK(pool)->Apply(bench::ping_pong_sizes);
BENCHMARK(heap)->Apply(bench::ping_pong_sizes);

}  // namespace
