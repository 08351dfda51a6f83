// The slabs of one size class that a thread owns, and its search for free blocks in them.
//
// Other threads and members free a block by clearing its word and tell nobody, so the owner finds
// such blocks by going round its slabs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "pool/format/layout.hpp"

namespace pinyard::pool {

struct OwnedSlab {
  RawBlock first;
  Unit start;
  std::uint32_t blocks;
};

class SlabList {
 public:
  // Fills `found` with free blocks, the lowest last, and returns how many. None may be in use as
  // an earlier find. 0 means that the slab list should grow, not that it has no free block.
  std::size_t search(const Shape& shape, std::span<RawBlock> found) noexcept;

  // The next search looks at every block before it gives up.
  void rewind() noexcept;

  // Makes room, so that add() cannot fail.
  void reserve_one() {
    slabs_.reserve(slabs_.size() < slabs_.capacity() ? 0 : 2 * slabs_.size() + 1);
  }

  // The next search starts with this slab.
  void add(const OwnedSlab& slab) noexcept;

  [[nodiscard]] std::span<const OwnedSlab> slabs() const noexcept { return slabs_; }
  [[nodiscard]] std::size_t blocks() const noexcept { return blocks_; }

 private:
  std::size_t scan(const Shape& shape, std::span<RawBlock> found) noexcept;
  void end_round() noexcept;

  std::vector<OwnedSlab> slabs_;
  std::size_t blocks_ = 0;
  std::size_t next_slab_ = 0;
  std::uint32_t next_block_ = 0;
  bool in_round_ = false;
  std::size_t found_in_round_ = 0;
  std::size_t slabs_for_next_round_ = 0;
};

}  // namespace pinyard::pool
