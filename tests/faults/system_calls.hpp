// Fails system calls in the kernel, by seccomp, so that raw ones and libc's own count too.
#pragma once

namespace pinyard::test {

// From now on the calls of this thread, and of those that it starts, are subject to the current
// fault. Starts a thread that is_live as long as the process. False where seccomp cannot do that.
bool supervise_system_calls();

}  // namespace pinyard::test
