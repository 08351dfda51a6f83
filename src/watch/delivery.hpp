// Takes losses off the event path and hands them to the listeners.
#pragma once

#include <array>
#include <atomic>

#include <pinyard/result.hpp>

#include "base/mutex.hpp"
#include "watch/events.hpp"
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
  bool in_use(Range pages) noexcept;

  Events& events_;
  Mutex mutex_;  // one consumer of the queue, one editor of the sets; before caches' locks
  std::array<std::atomic<Listener*>, 8> listeners_{};
  std::atomic<bool> clean_up_requested_{false};
};

}  // namespace pinyard::watch
