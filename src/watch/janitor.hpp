// The thread that gets dead pages unpinned when the application never calls again.
#pragma once

#include <atomic>

#include <pinyard/result.hpp>

#include "base/mutex.hpp"
#include "os/thread.hpp"
#include "watch/events.hpp"

namespace pinyard::watch {

class Janitor {
 public:
  class Work {
   public:
    [[nodiscard]] virtual bool due() const noexcept = 0;
    virtual void run() noexcept = 0;

   protected:
    ~Work() = default;
  };

  Janitor(Wakeup& wakeup, Work& work) noexcept : wakeup_(wakeup), work_(work) {}

  [[nodiscard]] bool running() const noexcept { return running_.load(); }
  Result<void> start() noexcept { return running() ? Result<void>{} : launch(); }
  void stop() noexcept;

  // For exit(): does no more work, since that calls registrars whose drivers are going away.
  void stop_for_exit() noexcept;
  void await_idle() const noexcept;  // for a second at most

 private:
  Result<void> launch() noexcept;
  void serve(unsigned generation) noexcept;

  Wakeup& wakeup_;
  Work& work_;
  Mutex mutex_;  // held neither during work nor while waiting for it
  os::ServiceThread thread_ PINYARD_GUARDED_BY(mutex_);
  std::atomic<unsigned> generation_{0};  // a thread serves until this changes
  std::atomic<bool> running_{false};
  std::atomic<bool> busy_{false};
  std::atomic<bool> exiting_{false};
};

}  // namespace pinyard::watch
