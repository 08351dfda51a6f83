// The way from a diverted system call into C++, and back.
#pragma once

#include <array>
#include <cstdint>

#include "watch/arch/arch.hpp"
#include "watch/kernel.hpp"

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

}  // namespace pinyard::watch
