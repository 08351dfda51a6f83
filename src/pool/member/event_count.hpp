// A word in shared memory to sleep on. The low bit says that somebody waits; notifying adds one.
#pragma once

#include <chrono>
#include <cstdint>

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

  // A notifier may die before it wakes anybody, so no sleep is without end.
  void notify() const noexcept {
    std::uint32_t seen = word_.load();
    if ((seen & 1) != 0 && word_.compare_exchange_strong(seen, seen + 1)) [[unlikely]] {
      os::futex_wake(word_, os::FutexScope::shared);
    }
  }

 private:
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
  std::chrono::milliseconds length_{4};
};

}  // namespace pinyard::pool
