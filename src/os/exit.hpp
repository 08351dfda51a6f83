// exit() in a signal handler runs destructors on top of the interrupted code, which may hold any
// lock: ours, a registrar's or malloc's. Such a destructor leaves its object as a kill would.
#pragma once

#include <atomic>
#include <cstdint>

namespace pinyard::os {

// Whether this thread is inside an exit() that a signal handler has called. Walks the stack.
[[nodiscard]] bool exits_from_signal_handler() noexcept;

// The same answer for the price of a load, for objects that end often. exit() destroys its thread's
// thread_local objects before any static one, so until our own has gone no walk is needed. Those of
// the program may go before ours, and for them the answer is false.
class ExitCheck {
 public:
  [[nodiscard]] static bool in_signal_handler() noexcept {
    return state_.load(std::memory_order_relaxed) != State::guarded && walk_and_guard();
  }

  // Takes the loader's lock, so the caller holds none of ours.
  static void guard_this_thread() noexcept;
  // For a thread that a library's constructor or destructor may wait for, under the loader's lock.
  static void never_guard_this_thread() noexcept { set(State::always_walks); }

 private:
  enum class State : std::uint8_t { unguarded, guarded, always_walks };

  [[gnu::cold]] static bool walk_and_guard() noexcept;
  static void set(State state) noexcept { state_.store(state, std::memory_order_relaxed); }

  [[gnu::tls_model("initial-exec")]] static inline constinit thread_local std::atomic<State> state_{
      State::unguarded};
};

}  // namespace pinyard::os
