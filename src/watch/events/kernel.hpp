// How the watcher reaches the kernel. Its system calls and waits may run inside a hook: they pass
// no hook and leave errno alone.
#pragma once

#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <ctime>
#include <type_traits>

#include "base/cancellation.hpp"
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

// A descriptor that the library keeps without the application's knowledge. The application may
// close it and reuse the number, so it is closed only while it still names the same file.
class KeptDescriptor {
 public:
  [[nodiscard]] int get() const noexcept { return number_.load(); }  // -1 if there is none

  // Comes before keep(). If it fails, close() could not recognise the file: do not keep it.
  [[nodiscard]] bool identify(int number) noexcept { return fstat(number, &file_) == 0; }
  void keep(int number) noexcept { number_.store(number); }

  void close() noexcept {
    const CancelDeferred deferred;
    const int number = number_.exchange(-1);
    struct stat now {};
    if (number < 0 || fstat(number, &now) != 0) return;
    if (now.st_dev == file_.st_dev && now.st_ino == file_.st_ino) ::close(number);
  }

 private:
  std::atomic<int> number_{-1};
  struct stat file_ {};
};

}  // namespace pinyard::watch
