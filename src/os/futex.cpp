#include "os/futex.hpp"

#include <linux/futex.h>

#include <ctime>

#include "base/deadline.hpp"
#include "os/raw_syscall.hpp"

namespace pinyard::os {
namespace {

long futex_flags(FutexScope scope) noexcept {
  return scope == FutexScope::process ? FUTEX_PRIVATE_FLAG : 0;
}

}  // namespace

void futex_wait(const std::atomic<std::uint32_t>& word, std::uint32_t expected, FutexScope scope,
                std::chrono::nanoseconds wait) noexcept {
  if (wait.count() <= 0) return;
  const timespec timeout{wait.count() / std::nano::den, wait.count() % std::nano::den};
  raw_syscall(SYS_futex, as_argument(&word), FUTEX_WAIT | futex_flags(scope), expected,
              wait == std::chrono::nanoseconds::max() ? 0 : as_argument(&timeout));
}

long futex_wake(const std::atomic<std::uint32_t>& word, FutexScope scope, int waiters) noexcept {
  return raw_syscall(SYS_futex, as_argument(&word), FUTEX_WAKE | futex_flags(scope), waiters);
}

void sleep_for(std::chrono::nanoseconds wait) noexcept {
  const std::atomic<std::uint32_t> never_woken{0};
  for (const Deadline end{wait}; !end.passed();) {
    futex_wait(never_woken, 0, FutexScope::process, end.left());
  }
}

}  // namespace pinyard::os
