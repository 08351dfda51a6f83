#pragma once

#include <atomic>
#include <cstdint>

#include "os/futex.hpp"

namespace pinyard::ranges {

// A mutex that is inlined. A miss locks twice, and libc's mutex would be a third of its time.
class FutexMutex {
 public:
  // The acquires pair with the release in unlock().
  void lock() noexcept {
    std::uint32_t expected = unlocked;
    if (word_.compare_exchange_strong(expected, locked, std::memory_order_acquire)) [[likely]] {
      return;
    }
    while (word_.exchange(awaited, std::memory_order_acquire) != unlocked) {
      os::futex_wait(word_, awaited, os::FutexScope::process);
    }
  }

  // The next owner may destroy the mutex before the wake, which only names its address.
  void unlock() noexcept {
    if (word_.exchange(unlocked, std::memory_order_release) == awaited) [[unlikely]] {
      os::futex_wake(word_, os::FutexScope::process, 1);
    }
  }

 private:
  static constexpr std::uint32_t unlocked = 0;
  static constexpr std::uint32_t locked = 1;
  static constexpr std::uint32_t awaited = 2;

  std::atomic<std::uint32_t> word_{unlocked};
};

}  // namespace pinyard::ranges
