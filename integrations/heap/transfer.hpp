#pragma once

#include <sys/uio.h>

namespace pinyard::heap {

// process_vm_readv() or process_vm_writev(), by a mapping where that serves.
ssize_t transfer(bool writes, pid_t pid, const iovec* local, unsigned long local_count,
                 const iovec* remote, unsigned long remote_count, unsigned long flags) noexcept;

}  // namespace pinyard::heap
