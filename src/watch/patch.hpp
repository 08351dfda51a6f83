// Diverts the system calls in libc's memory functions, while other threads run them.
//
// Only the five-byte instruction before a `syscall` is replaced, by a five-byte jump, so no thread
// can be stopped inside the patch. Other libraries patch a function's entry instead, and then make
// the call through syscall(), which is diverted too. Patches stay for the life of the process.
#pragma once

#include <cstdint>

#include "base/range.hpp"
#include "watch/libc_code.hpp"
#include "watch/trampoline.hpp"

namespace pinyard::watch {

// Diverts every site that is still as libc shipped it. Returns 0, or the errno of a refusal.
int patch_libc(const LibcFunctions& functions, std::uintptr_t trampoline) noexcept;

[[nodiscard]] bool touches_patched_code(Range range) noexcept;

// Runs somebody else's mprotect of that code. If they have finished and put libc's own bytes back,
// the site is diverted again before they return.
long protect_patched_code(const SystemCall& call) noexcept;

[[nodiscard]] bool patched_code_is_writable() noexcept;
[[nodiscard]] bool is_diverted(long number) noexcept;  // at its own site, not through a neighbour

}  // namespace pinyard::watch
