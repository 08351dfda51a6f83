// The thread that has pinyard's descriptors. Threads that it starts share its table.
#pragma once

#include <pthread.h>

#include <chrono>
#include <functional>

#include "base/mutex.hpp"

namespace pinyard::heap::service {

class Worker {
 public:
  using Job = std::function<void()>;  // of two words at most, so that it allocates nothing

  // `tend` runs on the thread after each job, and then twice a second for as long as it says true.
  explicit Worker(std::function<bool()> tend) : tend_{std::move(tend)} {}

  [[nodiscard]] bool may_call() const noexcept;

  // Runs the job there and waits; the first call starts the thread. False if the job did not run,
  // or ran out of memory. It is also false after `wait`, and the job then runs on.
  bool call(Job job, std::chrono::nanoseconds wait = std::chrono::nanoseconds::max()) noexcept;

  // Runs a last job, if the thread has started, and ends it for good.
  bool stop(Job job) noexcept;

 private:
  enum class State { unstarted, running, stopped };

  bool start() noexcept PINYARD_REQUIRES(callers_);
  bool hand_over(Job job, std::chrono::nanoseconds wait = std::chrono::nanoseconds::max()) noexcept
      PINYARD_REQUIRES(callers_);
  void end_thread() noexcept PINYARD_REQUIRES(callers_);
  void serve() noexcept;

  const std::function<bool()> tend_;
  const pid_t pid_ = ::getpid();

  Mutex callers_;  // one job at a time
  State state_ PINYARD_GUARDED_BY(callers_) = State::unstarted;
  pthread_t thread_ PINYARD_GUARDED_BY(callers_) = {};

  // The caller sets `busy_`, and the thread clears it. Each owns the other two in its turn.
  std::atomic<std::uint32_t> busy_{0};
  Job job_;  // empty: end
  bool succeeded_ = false;
};

}  // namespace pinyard::heap::service
