#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "os/futex.hpp"
#include "ranges/fence.hpp"

namespace pinyard::ranges {

// A mutex that costs one atomic read-modify-write when nobody waits. A miss locks twice, and with
// libc's mutex that is a third of its time.
//
// unlock() stores and then looks for sleepers; a sleeper counts itself and then looks at the word.
// An asymmetric fence stands between the two steps, so one side always sees the other.
class FutexMutex {
 public:
  void lock() noexcept {
    if (!try_lock()) [[unlikely]] {
      wait();
    }
  }

  // The next owner may destroy the mutex at once, so after the store only its address is used.
  void unlock() noexcept {
    const std::atomic<std::uint32_t>& sleepers = sleepers_;
    if (plain_store_) [[likely]] {
      word_.store(0, std::memory_order_release);
      std::atomic_signal_fence(std::memory_order_seq_cst);
    } else {
      word_.store(0);
    }
    if (sleepers.load() != 0) [[unlikely]] {
      os::futex_wake(word_, os::FutexScope::process, 1);
    }
  }

  // Whether it is taken, and still is after a short spin.
  [[nodiscard]] bool stays_locked() const noexcept {
    for (int spin = 0; spin < spins; ++spin) {
      if (word_.load(std::memory_order_relaxed) == 0) return false;
      os::cpu_relax();
    }
    return true;
  }

 private:
  static constexpr int spins = 200;

  bool try_lock() noexcept { return word_.exchange(1) == 0; }  // pairs with the stores in unlock()
  [[gnu::cold]] void wait() noexcept;

  std::atomic<std::uint32_t>& lasting_counter() const noexcept {
    static constinit std::array<std::atomic<std::uint32_t>, 61> by_address{};
    return by_address[reinterpret_cast<std::uintptr_t>(this) % by_address.size()];
  }

  std::atomic<std::uint32_t> word_{0};
  const bool plain_store_ = light_fence_is_free();
  std::atomic<std::uint32_t>& sleepers_ = lasting_counter();
};

}  // namespace pinyard::ranges
