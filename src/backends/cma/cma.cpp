// Cross-memory attach: the kernel copies between two address spaces, once.
#include <sys/uio.h>

#include <atomic>

#include "backends/mechanisms.hpp"
#include "base/lifetime.hpp"
#include "copying/chunks.hpp"
#include "os/futex.hpp"

namespace pinyard::backends {
namespace {

using namespace std::chrono_literals;
using component::RemoteBuffer;

// The kernel takes a bare pid, so the owner's life is checked before each call of this size.
constexpr std::size_t cma_call_size = 64 * MiB;

Error cma_refusal(int number) noexcept {
  const char* cure =
      number == EPERM
          ? "; the owner needs the same user and must be dumpable, under Yama it must set "
            "allow_any_ptracer, and no seccomp filter may deny the call"
          : "";
  return fail_native(Errc::unsupported, number,
                     "process_vm_readv or writev is refused: ", errno_text(number), cure);
}

class CmaLink final : public component::Link {
 public:
  explicit CmaLink(const component::Remote& owner) noexcept : owner_{owner}, pid_{owner.pid()} {}

  Result<void> read(const RemoteBuffer& exported, std::size_t offset, Buffer to) override {
    return copy(::process_vm_readv, exported.buffer.address() + offset, to);
  }
  Result<void> write(const RemoteBuffer& exported, std::size_t offset, Buffer from) override {
    return copy(::process_vm_writev, exported.buffer.address() + offset, from);
  }
  Result<void> health() const noexcept override {
    const int number = refusal_.load(std::memory_order_relaxed);
    if (number == 0) [[likely]] {
      return {};
    }
    return cma_refusal(number);
  }

 private:
  using Call = decltype(::process_vm_readv);

  // A call that makes any progress hides its error, which the next one then gives.
  Result<void> copy(Call* call, std::uintptr_t remote, Buffer local) {
    PINYARD_TRY(health());
    for (std::size_t done = 0;;) {
      const std::size_t size = std::min(local.size() - done, cma_call_size);
      const iovec here{reinterpret_cast<void*>(local.address() + done), size};
      const iovec there{reinterpret_cast<void*>(remote + done), size};
      const ssize_t copied = call(pid_, &here, 1, &there, 1, 0);
      if (copied <= 0) return explain(copied == 0 ? EFAULT : errno, done, local.size());
      done += static_cast<std::size_t>(copied);
      if (done == local.size()) return {};
      if (!owner_.alive()) return copying::owner_died();
    }
  }

  [[gnu::cold]] Error explain(int number, std::size_t done, std::size_t size) {
    if (number == EFAULT) return copying::hole_after(done, size);
    if (number == ENOMEM) return system_failure(number, "the kernel could not copy");
    if (number == ESRCH && owner_is_dying()) return copying::owner_died();
    // Rights can be lost after connect(), by a new seccomp filter or the owner's setuid().
    refusal_.store(number, std::memory_order_relaxed);
    return cma_refusal(number);
  }

  // The pid stops working as the main thread ends, which may be long before the process does.
  bool owner_is_dying() const noexcept {
    for (const Deadline timeout{1s}; owner_.alive(); os::sleep_for(1ms)) {
      if (timeout.passed()) return false;
    }
    return true;
  }

  const component::Remote& owner_;
  const pid_t pid_;
  std::atomic<int> refusal_{0};
};

class CmaExporter final : public component::Exporter {
  bool carries(Buffer buffer) const noexcept override { return buffer.memory() == Memory::host; }
};

class CmaMechanism final : public component::Mechanism {
 public:
  CmaMechanism() noexcept : Mechanism{{.name = "cma", .priority = 50, .checkpoint_ready = true}} {}

  // Always lends: only the borrower makes the calls.
  Result<std::unique_ptr<component::Exporter>> make_exporter(component::Subscribers&) override {
    return std::make_unique<CmaExporter>();
  }

  Result<std::unique_ptr<component::Link>> connect(component::Remote& owner, Wire) override {
    if (owner.pid() == 0) {
      return Error::literal(Errc::unsupported, "the owner is outside this pid namespace");
    }
    // The trial read proves the right to do both; this proves that writing alone is not filtered.
    if (::process_vm_writev(owner.pid(), nullptr, 0, nullptr, 0, 0) < 0) {
      return cma_refusal(errno);
    }
    return std::make_unique<CmaLink>(owner);
  }
};

}  // namespace

component::Mechanism& cma_mechanism() noexcept { return immortal<CmaMechanism>(); }

}  // namespace pinyard::backends
