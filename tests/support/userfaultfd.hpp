#pragma once

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "os/kernel_abi.hpp"

namespace pinyard::test {

// Whether the kernel allows a userfaultfd, and has the write-protect mode of Linux 5.7.
inline bool userfaultfd_works() {
  const long opened = syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY);
  if (opened < 0) return false;
  uffdio_api api{.api = UFFD_API};
  const bool answered = ioctl(static_cast<int>(opened), UFFDIO_API, &api) == 0;
  close(static_cast<int>(opened));
  return answered && (api.features & UFFD_FEATURE_PAGEFAULT_FLAG_WP) != 0;
}

}  // namespace pinyard::test
