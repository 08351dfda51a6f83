#include "os/membarrier.hpp"

#include <linux/membarrier.h>

#include "os/raw_syscall.hpp"

namespace pinyard::os {

bool register_membarrier() noexcept {
  return raw_syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) == 0 &&
         membarrier();
}

bool membarrier() noexcept {
  return raw_syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED) == 0;
}

}  // namespace pinyard::os
