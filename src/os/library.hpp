#pragma once

#include <pinyard/result.hpp>

#include "base/cancellation.hpp"
#include "os/fork_exclusion.hpp"
#include "os/standard_fds.hpp"

namespace pinyard::os {

// Around loading or starting another library, which may wait, open files and take libc's locks.
struct ForeignCall {
  CancelDeferred cancellation;
  StandardFdsReserved descriptors;
  ForkExclusion fork;
};

// A shared library opened at run time. It is never closed: its code may still run during exit.
class Library {
 public:
  // unsupported, with the loader's reason.
  static Result<Library> open(const char* name) noexcept;

  // Sets a function or data pointer; unsupported if the symbol is missing.
  template <class T>
  Result<void> bind(T*& pointer, const char* symbol) const noexcept {
    pointer = reinterpret_cast<T*>(find(symbol));
    if (pointer == nullptr) return missing(symbol);
    return {};
  }

 private:
  explicit Library(void* handle) noexcept : handle_{handle} {}
  void* find(const char* symbol) const noexcept;
  Error missing(const char* symbol) const noexcept;

  void* handle_;
};

}  // namespace pinyard::os
