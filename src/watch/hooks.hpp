// What happens around each of libc's memory system calls.
#pragma once

#include <pinyard/result.hpp>

namespace pinyard::watch {

// Patches libc. They stay for the life of the process, and cost little while nothing is watched.
Result<void> install_hooks();

// Calls each function that can lose pages, as libc itself would and as an application would, and
// fails unless the hook saw both calls. One test runs at a time.
Result<void> test_hooks() noexcept;

// The same for brk, which UCX and Open MPI take over. Only the heap depends on it.
Result<void> test_brk_hook() noexcept;

}  // namespace pinyard::watch
