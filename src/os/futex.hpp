// Sleeping on a word. These calls allocate nothing and leave errno alone.
#pragma once

#include <atomic>
#include <chrono>
#include <climits>
#include <cstdint>

namespace pinyard::os {

enum class FutexScope { process, shared };

// Returns when woken, when the word differs from `expected`, after `wait`, or for no reason.
void futex_wait(const std::atomic<std::uint32_t>& word, std::uint32_t expected, FutexScope scope,
                std::chrono::nanoseconds wait = std::chrono::nanoseconds::max()) noexcept;

// Returns how many it woke.
long futex_wake(const std::atomic<std::uint32_t>& word, FutexScope scope,
                int waiters = INT_MAX) noexcept;

// By the clock, however many signals come, and no cancellation point: unlike the standard one.
void sleep_for(std::chrono::nanoseconds wait) noexcept;

// One turn of a spin loop.
inline void cpu_relax() noexcept {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace pinyard::os
