#include "os/pages.hpp"

#include <linux/capability.h>
#include <linux/futex.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "os/kernel_abi.hpp"
#include "os/raw_syscall.hpp"

namespace pinyard::os {
namespace {

// futex() reads a word, or atomically adds zero to it, and answers EFAULT where we would get a
// signal. At worst it wakes a waiter on that word early, which every waiter must expect.
bool touch_page(std::uintptr_t page, bool writable) noexcept {
  const std::uint32_t unused = 0;
  const auto word = static_cast<long>(page);
  const long result =
      writable
          ? raw_syscall(SYS_futex, as_argument(&unused), FUTEX_WAKE_OP_PRIVATE, 0, 0, word,
                        FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0x7ff))
          : raw_syscall(SYS_futex, word, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0, as_argument(&unused), 0);
  return result >= 0 || result == -EAGAIN;
}

bool may_lock_any_amount() noexcept {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  return raw_syscall(SYS_capget, as_argument(&header), as_argument(sets.data())) == 0 &&
         (sets[CAP_TO_INDEX(CAP_IPC_LOCK)].effective & CAP_TO_MASK(CAP_IPC_LOCK)) != 0;
}

}  // namespace

std::size_t memlock_limit() noexcept {
  rlimit limit{};
  return getrlimit(RLIMIT_MEMLOCK, &limit) == 0 ? limit.rlim_cur : RLIM_INFINITY;
}

bool memlock_limit_applies() noexcept {
  return memlock_limit() != RLIM_INFINITY && !may_lock_any_amount();
}

std::size_t pinnable_bytes() noexcept {
  struct sysinfo machine {};
  const std::size_t half = sysinfo(&machine) == 0 ? machine.totalram / 2 * machine.mem_unit : GiB;
  return may_lock_any_amount() ? half : std::min(half, memlock_limit() - memlock_limit() / 8);
}

int populate(Range pages, bool writable, std::size_t step) noexcept {
  const int advice = writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
  long result = -EINTR;
  while (result == -EINTR) {
    result = raw_syscall(SYS_madvise, static_cast<long>(pages.begin),
                         static_cast<long>(pages.size()), advice);
  }
  if (result != -EINVAL) return static_cast<int>(-result);
  // A kernel that knows the advice accepts it for an empty range, and has refused for lack of
  // rights.
  if (raw_syscall(SYS_madvise, 0, 0, advice) == 0) return EFAULT;
  for (std::uintptr_t page = pages.begin; page < pages.end; page += step) {
    if (!touch_page(page, writable)) return EFAULT;
  }
  return 0;
}

// The kernel skips a huge page that has no small one yet. One call serves all, since each makes
// every CPU drain its page lists.
bool collapse_shared(Range pages) noexcept {
  const auto advise = [](std::uintptr_t address, std::size_t length, int advice) {
    return raw_syscall(SYS_madvise, static_cast<long>(address), static_cast<long>(length), advice);
  };
  if (advise(pages.begin, 0, MADV_COLLAPSE) != 0) return false;
  for (std::uintptr_t page = pages.begin; page < pages.end; page += huge_page_size()) {
    advise(page, page_size(), MADV_POPULATE_WRITE);
  }
  const long result = advise(pages.begin, pages.size(), MADV_COLLAPSE);
  if (result != -EINVAL) return result != -ENOMEM;
  // The kernel gives up at a page that it may not map as a huge one, such as a watched page.
  bool any = false;
  for (std::uintptr_t page = pages.begin; page < pages.end; page += huge_page_size()) {
    any |= advise(page, huge_page_size(), MADV_COLLAPSE) == 0;
  }
  return any;
}

}  // namespace pinyard::os
