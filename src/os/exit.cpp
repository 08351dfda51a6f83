#include "os/exit.hpp"

#include <unwind.h>

#include <cstdlib>

#include "os/fork_exclusion.hpp"

namespace pinyard::os {
namespace {

struct StackWalk {
  bool passed_exit = false;
  bool found = false;
};

// The unwinder marks the frame that a signal has interrupted. Such a frame alone proves nothing: a
// child that was forked in a handler has one for life.
_Unwind_Reason_Code visit_frame(_Unwind_Context* frame, void* argument) {
  StackWalk& walk = *static_cast<StackWalk*>(argument);
  int is_interrupted = 0;
  _Unwind_GetIPInfo(frame, &is_interrupted);
  walk.found = walk.passed_exit && is_interrupted != 0;
  walk.passed_exit |= _Unwind_GetRegionStart(frame) == reinterpret_cast<_Unwind_Ptr>(&::exit);
  return walk.found ? _URC_END_OF_STACK : _URC_NO_REASON;
}

// glibc aborts if it has no memory to note a thread_local's destructor. The trial is too large for
// malloc's per-thread bins, which calloc() does not use.
bool heap_has_room() noexcept {
  void* volatile trial = std::malloc(2048);
  const bool granted = trial != nullptr;
  std::free(trial);
  return granted;
}

// So that the main thread's destructors never allocate.
[[gnu::constructor]] void guard_loading_thread() noexcept { ExitCheck::guard_this_thread(); }

}  // namespace

bool exits_from_signal_handler() noexcept {
  const ForkExclusion exclusion;  // Before glibc 2.35 the unwinder calls dl_iterate_phdr().
  StackWalk walk;
  _Unwind_Backtrace(visit_frame, &walk);
  return walk.found;
}

void ExitCheck::guard_this_thread() noexcept {
  struct Guard {
    Guard() = default;
    Guard(const Guard&) = delete;
    Guard& operator=(const Guard&) = delete;
    ~Guard() { set(State::always_walks); }
  };
  if (state_.load(std::memory_order_relaxed) != State::unguarded || !heap_has_room()) return;
  [[gnu::tls_model("initial-exec")]] static thread_local const Guard guard;
  set(State::guarded);
}

// A thread may meet its first destructor inside exit(), so it looks before it trusts a guard.
bool ExitCheck::walk_and_guard() noexcept {
  if (exits_from_signal_handler()) return true;
  guard_this_thread();
  return false;
}

}  // namespace pinyard::os
