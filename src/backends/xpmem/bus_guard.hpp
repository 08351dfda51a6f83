// Survives the SIGBUS that an attachment raises at a hole, or once its owner has gone.
#pragma once

#include <cstddef>

#include <pinyard/result.hpp>

#include "base/range.hpp"

namespace pinyard::backends::xpmem {

// Once in a process. Every other SIGBUS goes on to the handler that was there before.
Result<void> install_bus_guard() noexcept;

// False if `body` was cut short at a missing page of `attached`. It must own nothing meanwhile.
bool run_guarded(Range attached, void (*body)(void*), void* argument) noexcept;

template <class Body>
bool run_guarded(Range attached, Body body) noexcept {
  return run_guarded(
      attached, [](void* argument) { (*static_cast<Body*>(argument))(); }, &body);
}

}  // namespace pinyard::backends::xpmem
