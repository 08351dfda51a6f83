#pragma once

#include <sys/types.h>

namespace pinyard::os {

// Whether a signal such as SIGSTOP has taken every thread of a process off its processor. False
// when in doubt: for pid 0, without /proc, under a debugger, or in a frozen cgroup.
bool is_stopped(pid_t pid) noexcept;

}  // namespace pinyard::os
