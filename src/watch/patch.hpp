// Diverts the system calls in libc's memory functions, while other threads run them.
//
// Other libraries patch a function's entry instead, and then make the call through syscall(), which
// is diverted too. Patches stay for the life of the process.
#pragma once

#include <cstdint>

#include "base/range.hpp"
#include "watch/libc_code.hpp"
#include "watch/trampoline.hpp"

namespace pinyard::watch {

// Diverts every site that is still as libc shipped it. Returns 0 or an errno; ENOSPC means that no
// stub fits within a jump's reach.
int patch_libc(const LibcFunctions& functions) noexcept;

[[nodiscard]] bool touches_patched_code(Range range) noexcept;

// Runs somebody else's mprotect of that code. If they have finished and put libc's own bytes back,
// the site is diverted again before they return.
long protect_patched_code(const SystemCall& call) noexcept;

[[nodiscard]] bool patched_code_is_writable() noexcept;

// Whether the first function that makes this call reaches a diverted site of its own, rather than
// another library's jump.
[[nodiscard]] bool is_diverted(long number) noexcept;

}  // namespace pinyard::watch
