// What happens around each of libc's memory system calls.
#pragma once

#include <pinyard/result.hpp>

namespace pinyard::watch {

// Patches libc. They stay for the life of the process, and cost little while nothing is watched.
Result<void> install_hooks();

// Calls each function as an application would, through whatever other libraries have put in front
// of it, and fails unless the hook saw the call.
Result<void> test_hooks() noexcept;

}  // namespace pinyard::watch
