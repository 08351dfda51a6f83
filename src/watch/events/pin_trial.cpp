#include "watch/events/pin_trial.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/uio.h>

#include <array>
#include <atomic>

#include "base/failure.hpp"
#include "os/kernel_version.hpp"
#include "os/mapping.hpp"
#include "watch/events/kernel.hpp"

namespace pinyard::watch {
namespace {

// A pipe holds a spliced page as a device would, so it reads the last write only if the page
// stayed.
bool pipe_sees_a_later_write(volatile char* page, const std::array<int, 2>& pipe) noexcept {
  *page = 1;
  const iovec first_byte{const_cast<char*>(page), 1};
  if (kernel(SYS_vmsplice, pipe[1], &first_byte, 1) != 1 ||
      kernel(SYS_mprotect, page, os::page_size(), PROT_READ) != 0 ||
      kernel(SYS_mprotect, page, os::page_size(), PROT_READ | PROT_WRITE) != 0) {
    return false;
  }
  *page = 2;
  char seen = 0;
  return kernel(SYS_read, pipe[0], &seen, 1) == 1 && seen == 2;
}

}  // namespace

bool try_mprotect_on_a_pinned_page() noexcept {
  std::array<int, 2> pipe{};
  if (kernel(SYS_pipe2, pipe.data(), O_CLOEXEC | O_NONBLOCK) != 0) return false;
  const long page =
      kernel(SYS_mmap, 0, os::page_size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
  const bool stayed = page >= 0 && pipe_sees_a_later_write(reinterpret_cast<char*>(page), pipe);
  if (page >= 0) kernel(SYS_munmap, page, os::page_size());
  for (const int end : pipe) kernel(SYS_close, end);
  return stayed;
}

bool pins_survive_mprotect() noexcept {
  enum Answer : int { unknown, no, yes };
  static constinit std::atomic<Answer> answer{unknown};
  if (answer.load(std::memory_order_relaxed) == unknown) [[unlikely]] {
    answer.store(os::kernel_is_at_least("5.19") || try_mprotect_on_a_pinned_page() ? yes : no,
                 std::memory_order_relaxed);
  }
  return answer.load(std::memory_order_relaxed) == yes;
}

Result<void> require_pins_to_survive_mprotect() noexcept {
  if (pins_survive_mprotect()) return {};
  return fail(Errc::unsupported,
              "this kernel moves pinned pages after an mprotect, which only hooks see; use Linux "
              "5.19 or later");
}

}  // namespace pinyard::watch
