// A word in shared memory to sleep on. The low bit says that somebody listens; ringing adds one.
#pragma once

#include <chrono>
#include <cstdint>

#include "os/futex.hpp"
#include "pool/books/layout.hpp"

namespace pinyard::pool {

class Bell {
 public:
  explicit Bell(Field<std::uint32_t>& word) noexcept : word_(word) {}

  // Listen, then look at the condition once more, then sleep. Pairs with the load in ring().
  [[nodiscard]] std::uint32_t listen() const noexcept { return word_.fetch_or(1) | 1; }

  void sleep(std::uint32_t listening, std::chrono::nanoseconds longest) const noexcept {
    os::futex_wait(word_, listening, os::FutexScope::shared, longest);
  }

  // A ringer may die before it wakes anybody, so no sleep is without end.
  void ring() const noexcept {
    std::uint32_t seen = word_.load();
    if ((seen & 1) != 0 && word_.compare_exchange_strong(seen, seen + 1)) [[unlikely]] {
      os::futex_wake(word_, os::FutexScope::shared);
    }
  }

 private:
  Field<std::uint32_t>& word_;
};

// Sleeps grow, so that a death is noticed soon after traffic, and an idle channel costs nothing.
class Naps {
 public:
  std::chrono::nanoseconds next() noexcept {
    return std::exchange(length_, std::min(4 * length_, longest));
  }

 private:
  static constexpr std::chrono::milliseconds longest{250};
  std::chrono::milliseconds length_{4};
};

}  // namespace pinyard::pool
