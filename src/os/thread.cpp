#include "os/thread.hpp"

#include <unwind.h>

#include <cstdlib>

#include "base/log.hpp"
#include "os/fork_exclusion.hpp"
#include "os/futex.hpp"
#include "os/scheduling.hpp"

namespace pinyard::os {
namespace {

// On the stack of the thread that starts another, which waits for `outcome`.
struct Launch {
  enum : std::uint32_t { pending, placed, misplaced };

  const char* name;
  std::function<void()> body;
  const Scheduling scheduling{};
  std::atomic<std::uint32_t> outcome{pending};
};

void* run_launch(void* argument) {
  Launch& launch = *static_cast<Launch*>(argument);
  const std::function<void()> body = std::exchange(launch.body, nullptr);
  ::pthread_setname_np(::pthread_self(), launch.name);
  auto& outcome = launch.outcome;
  outcome.store(launch.scheduling.apply_to_this_thread() ? Launch::placed : Launch::misplaced);
  futex_wake(outcome, FutexScope::process);  // uses only the address
  body();
  return nullptr;
}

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

}  // namespace

bool exits_from_signal_handler() noexcept {
  const ForkExclusion exclusion;  // Before glibc 2.35 the unwinder calls dl_iterate_phdr().
  StackWalk walk;
  _Unwind_Backtrace(visit_frame, &walk);
  return walk.found;
}

bool blocks_a_signal() noexcept {
  sigset_t blocked{};
  ::pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
  return ::sigisemptyset(&blocked) == 0;
}

SignalsBlocked::SignalsBlocked() noexcept {
  sigset_t blocked;
  ::sigfillset(&blocked);
  // A blocked fault kills the process without running its handler.
  for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGSYS}) ::sigdelset(&blocked, fault);
  ::pthread_sigmask(SIG_SETMASK, &blocked, &before_);
}

SignalsBlocked::~SignalsBlocked() { ::pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

Result<ServiceThread> ServiceThread::start(const char* name, std::function<void()> body) {
  Launch launch{name, std::move(body)};
  pthread_t thread{};
  {
    const SignalsBlocked inherited_by_the_thread;
    const int number = ::pthread_create(&thread, nullptr, run_launch, &launch);
    if (number != 0) return system_failure(number, "cannot start the thread ", name);
  }
  // A real-time caller must sleep, or the new thread could not run to leave its core.
  while (launch.outcome.load() == Launch::pending) {
    futex_wait(launch.outcome, Launch::pending, FutexScope::process);
  }
  if (launch.outcome.load() == Launch::misplaced) {
    log::write(log::Level::warning, "threads.cores names no core that this process may use, so ",
               name, " runs on the process's own");
  }
  ServiceThread started;
  started.running_ = Running{thread, {}};
  return started;
}

bool ServiceThread::is_current() const noexcept {
  return *this && ::pthread_equal(running_->thread, ::pthread_self()) != 0;
}

void ServiceThread::join() noexcept {
  if (is_current()) {
    ::pthread_detach(running_->thread);
  } else if (*this) {
    const CancelDeferred deferred;
    ::pthread_join(running_->thread, nullptr);
  }
  running_.reset();
}

}  // namespace pinyard::os
