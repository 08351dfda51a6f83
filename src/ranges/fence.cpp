#include "ranges/fence.hpp"

#include <atomic>
#include <chrono>
#include <thread>

#include "os/membarrier.hpp"

namespace pinyard::ranges {
namespace {

enum class FenceKind { undecided, asymmetric, symmetric };

constinit std::atomic<FenceKind> fence_kind{FenceKind::undecided};

void full_fence() noexcept {
#if defined(__SANITIZE_THREAD__)
  static constinit std::atomic<int> word{0};  // g++ refuses fences under ThreadSanitizer
  word.fetch_add(1);
#else
  std::atomic_thread_fence(std::memory_order_seq_cst);
#endif
}

}  // namespace

bool light_fence_is_free() noexcept {
  FenceKind kind = fence_kind.load();
  if (kind == FenceKind::undecided) [[unlikely]] {
    fence_kind.compare_exchange_strong(
        kind, os::register_membarrier() ? FenceKind::asymmetric : FenceKind::symmetric);
    kind = fence_kind.load();
  }
  return kind == FenceKind::asymmetric;
}

void light_fence() noexcept {
  if (!light_fence_is_free()) full_fence();
  std::atomic_signal_fence(std::memory_order_seq_cst);
}

void heavy_fence() noexcept {
  // A restart from a checkpoint can lose the registration.
  if (light_fence_is_free() && (os::membarrier() || os::register_membarrier())) return;
  full_fence();
  if (light_fence_is_free()) {
    // A seccomp filter has arrived since threads were told to use plain stores. Those leave a
    // processor's store buffer within microseconds, and at once if the thread is preempted.
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    full_fence();
  }
}

}  // namespace pinyard::ranges
