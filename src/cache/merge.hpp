// Decides how much to register when a request overlaps entries that exist.
#pragma once

#include <cstddef>

#include <pinyard/buffer.hpp>

#include "base/range.hpp"

namespace pinyard::cache {

struct Extent {
  Range range;
  Access access = Access::none;

  [[nodiscard]] bool includes(const Extent& other) const noexcept {
    return range.contains(other.range) && (access & other.access) == other.access;
  }
};

// Grows `plan` to include `neighbour`, which overlaps it, and says whether it grew. It refuses to
// give any page a remote right that nobody asked for, and to more than double: an entry is then
// registered again only O(log n) times, where merging with everything would be quadratic.
bool absorb(Extent& plan, const Extent& neighbour, std::size_t max_bytes) noexcept;

}  // namespace pinyard::cache
