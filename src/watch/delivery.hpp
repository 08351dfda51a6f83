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

  // Runs `change(edit)` on the watched set, with no delivery in between.
  template <class Change>
  auto edit_watched(Change change) noexcept {
    const Lock lock{mutex_};
    RangeSet::Edit edit{events_.watched()};
    return change(edit);
  }

  // Delivers the loss of all watched memory within `range`.
  void lose_watched(Range range = {0, UINTPTR_MAX}) noexcept;

  void request_tidy() noexcept;
  [[nodiscard]] bool tidy_requested() const noexcept { return tidy_requested_.load(); }
  void tidy() noexcept;

 private:
  void apply(Loss loss) noexcept PINYARD_REQUIRES(mutex_);

  Events& events_;
  Mutex
      mutex_;  // one consumer of the queue and one editor of the watched set; before caches' locks
  std::array<std::atomic<Listener*>, 8> listeners_{};
  std::atomic<bool> tidy_requested_{false};
};

}  // namespace pinyard::watch
