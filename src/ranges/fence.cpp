#include "ranges/fence.hpp"

#include <sched.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <span>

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

// A context switch is a full fence. Once this thread has run on a processor, so has it been for
// the thread that was running there.
bool run_on_each_processor() noexcept {
  using Mask = std::array<cpu_set_t, 8>;  // Linux has 8,192 processors at most
  const auto bind_to = [](const Mask& mask) {
    return sched_setaffinity(0, sizeof mask, mask.data()) == 0;
  };
  Mask own{};
  Mask permitted{};
  if (sched_getaffinity(0, sizeof own, own.data()) != 0) return false;
  std::ranges::fill(std::as_writable_bytes(std::span{permitted}), std::byte{0xff});
  bool visited =
      bind_to(permitted) && sched_getaffinity(0, sizeof permitted, permitted.data()) == 0;
  for (std::size_t cpu = 0; visited && cpu < 8 * sizeof(Mask); ++cpu) {
    if (!CPU_ISSET_S(cpu, sizeof permitted, permitted.data())) continue;
    Mask one{};
    CPU_SET_S(cpu, sizeof one, one.data());
    visited = bind_to(one) || errno == EINVAL;  // it has just gone offline
  }
  bind_to(own);
  return visited;
}

}  // namespace

bool light_fence_is_free() noexcept {
  FenceKind kind = fence_kind.load();
  if (kind == FenceKind::undecided) [[unlikely]] {
    const bool works = os::membarrier(os::Barrier::process);
    fence_kind.compare_exchange_strong(kind, works ? FenceKind::asymmetric : FenceKind::symmetric);
    kind = fence_kind.load();
  }
  return kind == FenceKind::asymmetric;
}

void light_fence() noexcept {
  if (!light_fence_is_free()) full_fence();
  std::atomic_signal_fence(std::memory_order_seq_cst);
}

bool heavy_fence() noexcept {
  if (light_fence_is_free() && os::membarrier(os::Barrier::process)) return true;
  full_fence();
  // A seccomp filter may have arrived since threads were told to use plain stores.
  return !light_fence_is_free() || run_on_each_processor();
}

}  // namespace pinyard::ranges
