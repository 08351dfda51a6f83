// Finds the code that changes mappings, and the tools that forbid patching it. All of this takes
// the dynamic loader's locks, so call it with none of ours held.
#pragma once

#include <array>

#include "base/range.hpp"

namespace pinyard::watch {

inline constexpr long any_call = -1;

struct LibcFunction {
  Range code;   // empty if this libc lacks it
  long number;  // its system call, or any_call for syscall()
};
using LibcFunctions = std::array<LibcFunction, 11>;

LibcFunctions find_libc_functions() noexcept;

[[nodiscard]] bool sanitizer_is_loaded() noexcept;
[[nodiscard]] bool valgrind_is_loaded() noexcept;

// Keeps the object that holds this code loaded, even a plug-in that linked the static library.
void never_unload() noexcept;

}  // namespace pinyard::watch
