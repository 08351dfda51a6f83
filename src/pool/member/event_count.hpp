// A word in shared memory to sleep on. The low bit says that somebody waits; notifying adds one.
#pragma once

#include <algorithm>
#include <chrono>
#include <climits>
#include <cstdint>
#include <utility>

#include "os/futex.hpp"
#include "pool/format/layout.hpp"

namespace pinyard::pool {

class EventCount {
 public:
  explicit EventCount(Field<std::uint32_t>& word) noexcept : word_(word) {}

  // Call this, test the condition once more, then wait(). Pairs with the load in notify().
  [[nodiscard]] std::uint32_t prepare_wait() const noexcept { return word_.fetch_or(1) | 1; }

  void wait(std::uint32_t epoch, std::chrono::nanoseconds longest) const noexcept {
    os::futex_wait(word_, epoch, os::FutexScope::shared, longest);
  }

  [[nodiscard]] bool has_waiters() const noexcept { return (word_.load() & 1) != 0; }

  // A notifier may die before it wakes anybody, so no sleep is without end.
  void notify() const noexcept { notify(INT_MAX); }

  // The others sleep on, and no notifier knows of them until the one that woke calls
  // prepare_wait(). So it must, and then notify the next if that has something to do.
  void notify_one() const noexcept { notify(1); }

  // Wakes even those of whom notifiers do not know. Safe in a signal handler.
  void wake_all() const noexcept {
    word_.fetch_add(2);
    os::futex_wake(word_, os::FutexScope::shared);
  }

 private:
  void notify(int waiters) const noexcept {
    std::uint32_t seen = word_.load();
    if ((seen & 1) != 0 && word_.compare_exchange_strong(seen, seen + 1)) [[unlikely]] {
      os::futex_wake(word_, os::FutexScope::shared, waiters);
    }
  }

  Field<std::uint32_t>& word_;
};

// Sleeps grow, so that a death is noticed soon after traffic, and an idle channel costs nothing.
class Backoff {
 public:
  std::chrono::nanoseconds next() noexcept {
    return std::exchange(length_, std::min(4 * length_, longest));
  }

 private:
  static constexpr std::chrono::milliseconds longest{250};
  std::chrono::milliseconds length_{16};  // Setting a timer that precedes the next tick is slow.
};

}  // namespace pinyard::pool
