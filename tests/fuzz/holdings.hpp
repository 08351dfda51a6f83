#pragma once

#include <pinyard/pool.hpp>

#include "base/range.hpp"
#include "fuzz/target.hpp"

namespace pinyard::fuzz {

// Where a block lies in its pool, which it must lie in wholly.
inline Range place_in(const Pool& pool, const Block& block) {
  const Range extent = Range::of(pool.extent());
  const Range range = Range::of(block.buffer());
  REQUIRE(!range.empty() && extent.contains(range));
  return {range.begin - extent.begin, range.end - extent.begin};
}

// From 1 byte to 128 KiB, each doubling as likely as the next.
inline std::size_t block_size_from(Input& input) {
  return 1 + input.below(std::size_t{64} << input.below(12));
}

inline constexpr std::array<Heap, 3> every_heap{Heap::slab, Heap::range, Heap::bump};

}  // namespace pinyard::fuzz
