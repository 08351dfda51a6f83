#include "transfer.hpp"

#include <climits>

#include "heap.hpp"
#include "next.hpp"
#include "os/kernel_abi.hpp"
#include "os/raw_syscall.hpp"
#include "report.hpp"

namespace pinyard::heap {
namespace {

[[gnu::tls_model("initial-exec")]] constinit thread_local bool transferring = false;

// The kernel answers EFAULT for a bad local buffer, where a copy of ours would crash.
bool is_usable(Range local, bool for_writing) noexcept {
  for (const Arena& arena : shared_arenas()) {
    if (arena.range_of(arena.ever_used()).contains(local) && arena.is_plain(arena.run_of(local))) {
      return true;
    }
  }
  return call_on(SYS_madvise, local.rounded_out(os::page_size()),
                 for_writing ? MADV_POPULATE_WRITE : MADV_POPULATE_READ) == 0;
}

bool is_well_formed(const iovec* pieces, unsigned long count) noexcept {
  return pieces != nullptr && count <= IOV_MAX &&
         std::all_of(pieces, pieces + count,
                     [](iovec piece) { return piece.iov_len <= SSIZE_MAX; });
}

// Asked once, since that takes system calls; close() covers a limit that the program sets later.
bool may_borrow() noexcept {
  static constinit std::atomic<int> known{0};
  if (known.load() == 0) known.store(may_map_freely() ? 1 : -1);
  return known.load() > 0 && !is_closed();
}

}  // namespace

ssize_t transfer(bool writes, pid_t pid, const iovec* local, unsigned long local_count,
                 const iovec* remote, unsigned long remote_count, unsigned long flags) noexcept {
  // A signal handler that interrupts a transfer goes to the kernel.
  const bool ours = flags == 0 && !transferring && is_attached() && may_borrow() &&
                    is_well_formed(local, local_count) && is_well_formed(remote, remote_count);
  const auto attempt = [&](auto copy, Way way) -> std::size_t {
    if (!ours) return 0;
    const ErrnoKept kept;
    transferring = true;
    const std::size_t copied =
        copy({pid, writes, {local, local_count}, {remote, remote_count}, is_usable}).value_or(0);
    transferring = false;
    count(way, copied);
    return copied;
  };
  if (const std::size_t copied = attempt(service::copy_by_mapping, Way::mapping)) {
    return static_cast<ssize_t>(copied);
  }
  const long result = os::raw_syscall(writes ? SYS_process_vm_writev : SYS_process_vm_readv, pid,
                                      os::as_argument(local), static_cast<long>(local_count),
                                      os::as_argument(remote), static_cast<long>(remote_count),
                                      static_cast<long>(flags));
  if (result >= 0) return count(Way::kernel, result), result;
  if (result == -EPERM || result == -ENOSYS) {
    if (const std::size_t copied = attempt(service::copy_by_relay, Way::relay)) {
      return static_cast<ssize_t>(copied);
    }
  }
  errno = static_cast<int>(-result);
  return -1;
}

PINYARD_INTERPOSE ssize_t process_vm_readv(pid_t pid, const iovec* local, unsigned long local_count,
                                           const iovec* remote, unsigned long remote_count,
                                           unsigned long flags) noexcept {
  return transfer(false, pid, local, local_count, remote, remote_count, flags);
}

PINYARD_INTERPOSE ssize_t process_vm_writev(pid_t pid, const iovec* local,
                                            unsigned long local_count, const iovec* remote,
                                            unsigned long remote_count,
                                            unsigned long flags) noexcept {
  return transfer(true, pid, local, local_count, remote, remote_count, flags);
}

}  // namespace pinyard::heap
