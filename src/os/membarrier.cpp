#include "os/membarrier.hpp"

#include <linux/membarrier.h>

#include "os/raw_syscall.hpp"

namespace pinyard::os {
namespace {

struct BarrierCommands {
  int registration;
  int barrier;
};

constexpr BarrierCommands barrier_commands[] = {
    {MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, MEMBARRIER_CMD_PRIVATE_EXPEDITED},
    {MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED, MEMBARRIER_CMD_GLOBAL_EXPEDITED},
    {MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED_SYNC_CORE,
     MEMBARRIER_CMD_PRIVATE_EXPEDITED_SYNC_CORE},
};

}  // namespace

bool register_membarrier(Barrier kind) noexcept {
  return raw_syscall(SYS_membarrier, barrier_commands[static_cast<int>(kind)].registration) == 0;
}

// A restart from a checkpoint can lose the registration.
bool membarrier(Barrier kind) noexcept {
  const int command = barrier_commands[static_cast<int>(kind)].barrier;
  return raw_syscall(SYS_membarrier, command) == 0 ||
         (register_membarrier(kind) && raw_syscall(SYS_membarrier, command) == 0);
}

}  // namespace pinyard::os
