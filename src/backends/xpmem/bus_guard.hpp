// Survives the SIGBUS that an attachment raises at a hole, or once its owner has gone.
#pragma once

#include <cstddef>

#include <pinyard/result.hpp>

#include "base/range.hpp"

namespace pinyard::backends::xpmem {

// Once in a process. Every other SIGBUS goes on to the handler that was there before.
Result<void> install_bus_guard() noexcept;

// Copies one piece of a transfer of `total` bytes. False if a page of `attached` was missing.
bool copy_guarded(std::byte* to, const std::byte* from, std::size_t size, std::size_t total,
                  Range attached) noexcept;

}  // namespace pinyard::backends::xpmem
