// Diverts the system calls in libc's memory functions into C++, while other threads run them.
//
// Other libraries patch a function's entry instead, and then make the call through syscall(), which
// is diverted too. Patches stay for the life of the process.
#pragma once

#include <array>
#include <cstdint>

#include "base/range.hpp"
#include "watch/events/kernel.hpp"
#include "watch/hooks/arch/arch.hpp"
#include "watch/hooks/libc_code.hpp"

namespace pinyard::watch {

struct SystemCall {  // laid out as the trampoline pushes it
  long number;
  std::array<std::uintptr_t, 6> arguments;

  // The kernel's result: -errno on failure.
  [[nodiscard]] long run() const noexcept {
    const auto [a, b, c, d, e, f] = arguments;
    return kernel(number, a, b, c, d, e, f);
  }
};

// No system call returns this. The trampoline then lets the caller make the call itself, which is
// faster: the kernel clears the processor's prediction of returns.
inline constexpr long run_in_place = -4096;

// Stands in for the system call, and returns what the kernel would, or run_in_place.
using Interceptor = long (*)(const SystemCall&) noexcept;

inline constexpr bool has_trampoline = arch::supported;

// A process has one, which is set before any site is diverted.
void set_interceptor(Interceptor interceptor) noexcept;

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
