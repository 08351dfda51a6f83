// Finds the code that changes mappings, and the tools that forbid watching it. All of this takes
// the dynamic loader's lock, under which a constructor may use a cache: hold none of our locks.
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

struct Survey {
  LibcFunctions functions;
  bool sanitizer;
  bool valgrind;
};

// Only the first call asks the loader, and may throw std::bad_alloc.
const Survey& survey();

// Keeps the object that holds this code loaded, even a plug-in that linked the static library.
void never_unload() noexcept;

}  // namespace pinyard::watch
