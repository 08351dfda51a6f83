// The self-test's side of the interceptor. hooks.hpp declares the tests.
#pragma once

#include <atomic>
#include <cstdint>

#include "os/kernel_abi.hpp"
#include "watch/trampoline.hpp"

namespace pinyard::watch {

// The address in the call that a self-test awaits.
inline constinit std::atomic<std::uintptr_t> trial_address{UINTPTR_MAX};

// False if it is another call on that address.
[[gnu::cold]] bool note_trial_call(const SystemCall& call) noexcept;

// Notes the awaited call. True if it is not to reach the kernel: a seccomp filter may kill the
// process for a call that the application never makes.
inline bool is_trial_only(const SystemCall& call) noexcept {
  const bool second = call.number == SYS_shmat || call.number == SYS_process_madvise;
  return call.arguments[second ? 1 : 0] == trial_address.load(std::memory_order_relaxed) &&
         note_trial_call(call) && second;
}

}  // namespace pinyard::watch
