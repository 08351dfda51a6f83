#include "os/thread.hpp"

#include <csignal>
#include <memory>

namespace pinyard::os {
namespace {

struct Launch {
  const char* name;
  std::function<void()> body;
};

void* run_launch(void* argument) {
  const std::unique_ptr<Launch> launch{static_cast<Launch*>(argument)};
  ::pthread_setname_np(::pthread_self(), launch->name);
  launch->body();
  return nullptr;
}

}  // namespace

Result<ServiceThread> ServiceThread::start(const char* name, std::function<void()> body) {
  auto launch = std::make_unique<Launch>(Launch{name, std::move(body)});
  sigset_t blocked;
  sigset_t callers;
  ::sigfillset(&blocked);
  // A blocked fault kills the process without running its handler.
  for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGSYS}) ::sigdelset(&blocked, fault);
  ::pthread_sigmask(SIG_SETMASK, &blocked, &callers);
  pthread_t thread{};
  const int number = ::pthread_create(&thread, nullptr, run_launch, launch.get());
  ::pthread_sigmask(SIG_SETMASK, &callers, nullptr);
  if (number != 0) return system_failure(number, "cannot start the thread ", name);
  [[maybe_unused]] const Launch* now_the_threads = launch.release();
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
    ::pthread_join(running_->thread, nullptr);
  }
  running_.reset();
}

}  // namespace pinyard::os
