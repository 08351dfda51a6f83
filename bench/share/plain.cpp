// The limits: one unchecked copy by the processor, and one by the kernel.
#include <sys/uio.h>

#include "share/mailbox.hpp"

namespace {

class Memcpy {
 public:
  Memcpy(bench::Mailbox& mailbox, std::size_t size, std::byte* shared)
      : mailbox_{mailbox},
        outgoing_{shared + mailbox.side * stride(size), size},
        theirs_{shared + (1 - mailbox.side) * stride(size)},
        incoming_{size} {}

  static std::size_t stride(std::size_t size) { return std::max<std::size_t>(size, 4096); }

  std::span<std::byte> outgoing() const { return outgoing_; }
  void send() { mailbox_.signal(); }
  std::span<const std::byte> receive() {
    mailbox_.await();
    std::memcpy(incoming_.bytes().data(), theirs_, outgoing_.size());
    return incoming_.bytes();
  }

 private:
  bench::Mailbox& mailbox_;
  std::span<std::byte> outgoing_;
  const std::byte* theirs_;
  bench::HeapBuffer incoming_;
};

class BareCma {
 public:
  BareCma(bench::Mailbox& mailbox, std::size_t size)
      : mailbox_{mailbox}, outgoing_{size}, incoming_{size} {
    ::prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    const Where own{::getpid(), {outgoing().data(), size}};
    std::memcpy(&theirs_, mailbox.exchange(std::as_bytes(std::span{&own, 1})).data(), sizeof own);
  }

  std::span<std::byte> outgoing() const { return outgoing_.bytes(); }
  void send() { mailbox_.signal(); }
  std::span<const std::byte> receive() {
    mailbox_.await();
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

  bench::Mailbox& mailbox_;
  bench::HeapBuffer outgoing_;
  bench::HeapBuffer incoming_;
  Where theirs_{};
};

void pool(benchmark::State& state) {
  const std::size_t size = 2 * Memcpy::stride(state.range(0));
  void* shared = bench::shared_memory(size);
  bench::run_ping_pong<Memcpy>(state, static_cast<std::byte*>(shared));
  ::munmap(shared, size);
}
void heap(benchmark::State& state) { bench::run_ping_pong<BareCma>(state); }
BENCHMARK(pool)->Apply(bench::ping_pong_sizes);
BENCHMARK(heap)->Apply(bench::ping_pong_sizes);

}  // namespace
