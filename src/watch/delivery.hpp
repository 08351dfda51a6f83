// Takes losses off the event path and hands them to the listeners: on a cache's next call, or on
// the janitor's thread.
#pragma once

#include <array>
#include <atomic>

#include <pinyard/result.hpp>

#include "base/mutex.hpp"
#include "os/thread.hpp"
#include "watch/events/events.hpp"
#include "watch/watch.hpp"

namespace pinyard::watch {

class Delivery {
 public:
  explicit Delivery(Events& events) noexcept : events_(events) {}

  Result<void> add(Listener& listener) noexcept;

  // On return, every loss reported before the call has reached the listeners.
  void deliver() noexcept;
  // Also waits for those over `range` that are in flight; false if that took too long.
  [[nodiscard]] bool deliver(Range range) noexcept;

  // Runs `change`, which may edit the sets of watched pages, with no delivery in between.
  template <class Change>
  auto edit(Change change) noexcept {
    const Lock lock{mutex_};
    return change();
  }
  // For the event path: does nothing if that would mean waiting.
  template <class Change>
  void try_edit(Change change) noexcept {
    if (!mutex_.try_lock()) return;
    change();
    mutex_.unlock();
  }

  // Delivers the loss of all watched memory within `range`.
  void lose_watched(Range range = {0, UINTPTR_MAX}) noexcept;

  void request_clean_up() noexcept;
  [[nodiscard]] bool clean_up_requested() const noexcept { return clean_up_requested_.load(); }
  void clean_up() noexcept;
  void before_unmap() noexcept;

 private:
  void apply(Loss loss) noexcept PINYARD_REQUIRES(mutex_);
  void forget_unused_beside(Range pages) noexcept PINYARD_REQUIRES(mutex_);
  bool was_raw(Range unmapped) noexcept PINYARD_REQUIRES(mutex_);
  bool in_use(Range pages) noexcept;

  Events& events_;
  Mutex mutex_;  // one consumer of the queue, one editor of the sets; before caches' locks
  std::array<std::atomic<Listener*>, 8> listeners_{};
  std::atomic<bool> clean_up_requested_{false};
};

// The thread that gets dead pages unpinned when the application never calls again.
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
