#include "os/thread.hpp"

#include "base/log.hpp"
#include "os/exit.hpp"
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
  ExitCheck::never_guard_this_thread();
  auto& outcome = launch.outcome;
  outcome.store(launch.scheduling.apply_to_this_thread() ? Launch::placed : Launch::misplaced);
  futex_wake(outcome, FutexScope::process);  // uses only the address
  body();
  return nullptr;
}

}  // namespace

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
