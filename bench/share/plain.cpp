// The limits: one unchecked copy by the processor, and one by the kernel.
#include <sys/uio.h>

#include "share/mailbox.hpp"
#include "share/scattered.hpp"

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

using bench::Scattered;

void copy_by_processor(benchmark::State& state, const Scattered& work) {
  const bool writes = (work.flags & Scattered::writes) != 0;
  work.run(state, [&, size = work.size, arena = work.arena.data()](std::size_t first) {
    std::byte* here = work.here(0);
    for (const std::size_t offset : std::span{&work.offsets[first], Scattered::pieces}) {
      std::memcpy(writes ? arena + offset : here, writes ? here : arena + offset, size);
      here += size;
    }
  });
}

// The local side is one range, which is the kernel's best case.
void copy_by_kernel(benchmark::State& state, const Scattered& work) {
  const auto call =
      (work.flags & Scattered::writes) != 0 ? ::process_vm_writev : ::process_vm_readv;
  const iovec here{work.here(0), work.local.bytes().size()};
  std::vector<iovec> there(Scattered::pieces);
  work.run(state, [&, pid = ::getpid()](std::size_t first) {
    for (iovec& piece : there) piece = {&work.arena[work.offsets[first++]], work.size};
    const ssize_t copied = call(pid, &here, 1, there.data(), there.size(), 0);
    bench::require(copied == static_cast<ssize_t>(here.iov_len), "process_vm_readv or writev");
  });
}

void copy_lists(benchmark::State& state, int flags) {
  const Scattered work{static_cast<std::size_t>(state.range(0)), flags};
  ((flags & Scattered::heap) != 0 ? copy_by_kernel : copy_by_processor)(state, work);
}
const bool lists_registered = bench::register_scattered(copy_lists);

}  // namespace
