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
  class Chores {
   public:
    [[nodiscard]] virtual bool due() const noexcept = 0;
    virtual void run() noexcept = 0;

   protected:
    ~Chores() = default;
  };

  Janitor(Doorbell& doorbell, Chores& chores) noexcept : doorbell_(doorbell), chores_(chores) {}

  [[nodiscard]] bool running() const noexcept { return running_.load(); }
  Result<void> start() noexcept { return running() ? Result<void>{} : launch(); }
  void stop() noexcept;

  // For exit(): does no more chores, since they call registrars whose drivers are going away.
  void stand_down() noexcept;

 private:
  Result<void> launch() noexcept;
  void serve(unsigned shift) noexcept;

  Doorbell& doorbell_;
  Chores& chores_;
  Mutex mutex_;  // held neither during a chore nor while waiting for one
  os::ServiceThread thread_ PINYARD_GUARDED_BY(mutex_);
  std::atomic<unsigned> shift_{0};  // a thread serves until this changes
  std::atomic<bool> running_{false};
  std::atomic<bool> busy_{false};
  std::atomic<bool> exiting_{false};
};

}  // namespace pinyard::watch
