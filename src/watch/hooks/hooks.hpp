// Installs the hooks in libc's memory functions, and tests that calls reach them.
#pragma once

#include <atomic>
#include <cstdint>

#include <pinyard/result.hpp>

#include "os/kernel_abi.hpp"
#include "watch/hooks/patch.hpp"

namespace pinyard::watch {

// Patches libc, for the life of the process. The hooks cost little while nothing is watched.
Result<void> install_hooks(Interceptor interceptor);

// Calls each function that can lose pages, as libc itself would and as an application would, and
// fails unless the hook saw both calls. One test runs at a time.
Result<void> test_hooks() noexcept;

// The same for brk, which UCX and Open MPI take over. Only the heap depends on it.
Result<void> test_brk_hook() noexcept;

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
