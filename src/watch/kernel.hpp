// System calls and waits for code that may run inside a hook: they pass no hook and leave errno
// alone.
#pragma once

#include <chrono>
#include <ctime>
#include <type_traits>

#include "base/deadline.hpp"
#include "os/raw_syscall.hpp"

namespace pinyard::watch {

// os::raw_syscall, for pointers as well as numbers.
template <class... Arguments>
long kernel(long number, Arguments... arguments) noexcept {
  [[maybe_unused]] const auto word = []<class T>(T value) {
    if constexpr (std::is_pointer_v<T>) {
      return os::as_argument(value);
    } else {
      return static_cast<long>(value);
    }
  };
  return os::raw_syscall(number, word(arguments)...);
}

// For conditions that another thread meets within microseconds, once it gets a processor.
template <class Condition>
[[nodiscard]] bool wait_until(Condition met, std::chrono::nanoseconds patience) noexcept {
  if (met()) return true;
  const Deadline deadline{patience};
  const timespec pause{.tv_nsec = 20'000};
  for (int round = 0; !deadline.passed(); ++round) {
    round < 4 ? kernel(SYS_sched_yield) : kernel(SYS_nanosleep, &pause);
    if (met()) return true;
  }
  return false;
}

}  // namespace pinyard::watch
