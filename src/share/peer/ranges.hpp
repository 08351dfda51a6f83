// Checks the ranges of a transfer, on both sides, before any byte moves.
#pragma once

#include <span>

#include "component/mechanism.hpp"

namespace pinyard::share {

[[gnu::cold]] Error outside(std::size_t offset, std::size_t size, Buffer exported) noexcept;

// For a buffer that has bytes, and the `extent` of its rows from its address.
inline bool is_usable(component::Direction direction, const Buffer& local,
                      std::size_t extent) noexcept {
  return !(direction == component::Direction::read && local.read_only()) && local.address() != 0 &&
         checked_add(local.address(), extent);
}
[[gnu::cold]] Error why_unusable(component::Direction direction, Buffer local,
                                 std::size_t extent) noexcept;

Result<component::List> check_list(component::Direction direction, std::span<const Piece> pieces,
                                   const Buffer& exported) noexcept;

}  // namespace pinyard::share
