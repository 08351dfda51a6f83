#include "pool/member/lock_keeper.hpp"

#include <linux/magic.h>
#include <sys/vfs.h>

#include "os/futex.hpp"
#include "os/kernel_abi.hpp"
#include "os/raw_syscall.hpp"

namespace pinyard::pool {

Result<std::unique_ptr<LockKeeper>> LockKeeper::where_needed(const os::FileLock& lock) {
  struct statfs system {};
  if (!lock || ::fstatfs(lock.get(), &system) != 0 || system.f_type != OVERLAYFS_SUPER_MAGIC) {
    return std::unique_ptr<LockKeeper>{};
  }
  auto keeper = std::make_unique<LockKeeper>(lock);
  Registry& all = registry();
  const Lock held{all.threads};
  all.pausables.push_back(keeper.get());
  if (!all.paused) PINYARD_TRY(keeper->start());
  return keeper;
}

LockKeeper::~LockKeeper() {
  Registry& all = registry();
  const Lock held{all.threads};
  std::erase(all.pausables, this);
  end_thread();
}

Result<void> LockKeeper::start() {
  const int file = lock_.get();
  if (thread_ || file < 0) return {};
  step_.store(starting);
  auto thread = os::ServiceThread::start("pinyard-lock", [this, file] { keep(file); });
  PINYARD_TRY(thread);
  thread_ = std::move(*thread);
  while (step_.load() == starting) os::futex_wait(step_, starting, os::FutexScope::process);
  return {};
}

// Once the application has closed its copy, only the thread's shows that this member is alive.
void LockKeeper::stop() noexcept {
  if (lock_.get() >= 0) end_thread();
}

void LockKeeper::end_thread() noexcept {
  step_.store(stopping);
  os::futex_wake(step_, os::FutexScope::process);
  thread_.join();
}

// Before Linux 5.9 the first call fails, and the table stays the application's.
void LockKeeper::keep(int file) noexcept {
  const bool is_own = os::raw_syscall(SYS_close_range, file + 1, ~0U, CLOSE_RANGE_UNSHARE) == 0;
  if (is_own) os::raw_syscall(SYS_close_range, 0, file - 1, 0);
  step_.store(keeping);
  os::futex_wake(step_, os::FutexScope::process);
  while (step_.load() == keeping) os::futex_wait(step_, keeping, os::FutexScope::process);
  if (is_own) os::raw_syscall(SYS_close, file);  // A join returns before the table is closed.
}

}  // namespace pinyard::pool
