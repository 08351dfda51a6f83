// Finds the code that changes mappings, and the tools that forbid watching it. All of this takes
// the dynamic loader's lock, under which a constructor may use a cache: hold none of our locks.
#pragma once

#include <array>

#include "base/range.hpp"

namespace pinyard::watch {

struct ObjectCode {  // of libc, or of the dynamic loader
  Range text;
  int branch_protection = 0;  // as arch::branch_protection()
};

struct LibcFunction {
  const char* name;
  long number;  // its system call, or arch::any_call
  Range code;   // empty if it was not found
  // What the name means to the application: that of a preloaded library, perhaps.
  void* visible = nullptr;
  ObjectCode object;
};
using LibcFunctions = std::array<LibcFunction, 11>;

struct Survey {
  LibcFunctions functions;
  bool sanitizer;
  bool valgrind;
};

// Only the first call asks the loader, and may throw std::bad_alloc.
const Survey& survey();

// The segment of a loaded object that holds this address, or an empty range.
Range loaded_segment_around(std::uintptr_t address) noexcept;

// Keeps the object that holds this code loaded, even a plug-in that linked the static library.
void never_unload() noexcept;

}  // namespace pinyard::watch
