#include "os/standard_fds.hpp"

#include <fcntl.h>
#include <poll.h>

#include <algorithm>
#include <array>
#include <atomic>

#include "base/deadline.hpp"
#include "os/fork_handlers.hpp"
#include "os/futex.hpp"
#include "os/raw_syscall.hpp"

namespace pinyard::os {
namespace {

constexpr int standard_fd_count = 3;

// The scopes of all threads share the placeholders, and the last to end closes them.
constexpr std::uint32_t closing_placeholders = 1U << 31U;
constinit std::atomic<std::uint32_t> reserving_scopes{0};
constinit std::atomic<unsigned> placeholders{0};  // a bit for each number

// poll() takes a placeholder for a closed descriptor too.
bool all_standard_fds_open() noexcept {
  std::array<pollfd, standard_fd_count> fds{{{.fd = 0}, {.fd = 1}, {.fd = 2}}};
  timespec at_once{};
  raw_syscall(SYS_ppoll, as_argument(fds.data()), fds.size(), as_argument(&at_once));
  return std::ranges::none_of(fds, [](pollfd fd) { return (fd.revents & POLLNVAL) != 0; });
}

void open_placeholders() noexcept {
  for (;;) {
    const long fd = raw_syscall(SYS_openat, AT_FDCWD, as_argument("/"), O_PATH | O_CLOEXEC);
    if (fd >= standard_fd_count) raw_syscall(SYS_close, fd);
    if (fd < 0 || fd >= standard_fd_count) return;
    placeholders.fetch_or(1U << fd);
  }
}

// The application may have put a file of its own there meanwhile, by dup2().
void close_placeholders() noexcept {
  const unsigned opened = placeholders.exchange(0);
  for (int fd = 0; fd < standard_fd_count; ++fd) {
    if ((opened >> fd & 1U) != 0 && raw_syscall(SYS_fcntl, fd, F_GETFL) == O_PATH) {
      raw_syscall(SYS_close, fd);
    }
  }
}

// The scopes of other threads never end in a forked child.
void end_all_scopes() noexcept {
  reserving_scopes.store(0);
  close_placeholders();
}

[[gnu::constructor]] void release_standard_fds_after_fork() noexcept {
  static constexpr ForkHandlers handlers{.child = end_all_scopes};
  set_fork_handlers(ForkStep::standard_fds, handlers);
}

}  // namespace

StandardFdsReserved::StandardFdsReserved() noexcept {
  if (all_standard_fds_open()) return;
  counted_ = true;
  // The wait is bounded because this may be a signal handler on the thread that is closing them.
  const Deadline deadline{std::chrono::seconds{1}};
  for (auto seen = ++reserving_scopes; seen >= closing_placeholders && !deadline.passed();
       seen = reserving_scopes.load()) {
    futex_wait(reserving_scopes, seen, FutexScope::process, deadline.left());
  }
  open_placeholders();
}

StandardFdsReserved::~StandardFdsReserved() {
  if (!counted_) return;
  std::uint32_t seen = reserving_scopes.load();
  do {
    if (seen == 0) return;  // this thread has forked
  } while (
      !reserving_scopes.compare_exchange_weak(seen, seen == 1 ? closing_placeholders : seen - 1));
  if (seen != 1) return;
  close_placeholders();
  reserving_scopes.fetch_and(~closing_placeholders);
  futex_wake(reserving_scopes, FutexScope::process);
}

}  // namespace pinyard::os
