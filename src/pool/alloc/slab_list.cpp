#include "pool/alloc/slab_list.hpp"

#include <algorithm>

namespace pinyard::pool {
namespace {

// A round that finds less than one block in eight free is followed by growth of an eighth. That
// bounds both the words read for each block found, and the idle share of the slab list.
constexpr std::size_t low_yield = 8;

}  // namespace

std::size_t SlabList::search(const Shape& shape, std::span<RawBlock> found) noexcept {
  std::size_t count = scan(shape, found);
  if (count != 0) {
    return count;
  }
  const bool nothing_free = in_round_ && found_in_round_ == 0;
  end_round();
  if (nothing_free || slabs_.size() < slabs_for_next_round_) {
    return 0;
  }
  rewind();
  count = scan(shape, found);
  if (count == 0) {
    end_round();
  }
  return count;
}

void SlabList::rewind() noexcept {
  next_slab_ = 0;
  next_block_ = 0;
  in_round_ = true;
  found_in_round_ = 0;
}

void SlabList::add(const OwnedSlab& slab) noexcept {
  next_slab_ = slabs_.size();
  next_block_ = 0;
  blocks_ += slab.blocks;
  slabs_.push_back(slab);
}

std::size_t SlabList::scan(const Shape& shape, std::span<RawBlock> found) noexcept {
  std::size_t count = 0;
  std::size_t slab = next_slab_;
  std::uint32_t block = next_block_;
  while (slab < slabs_.size() && count < found.size()) {
    const auto [first, start, blocks] = slabs_[slab];
    for (; block < blocks && count < found.size(); ++block) {
      found[count] = {first.state + block, first.address + std::size_t{block} * shape.block_size};
      count += load_state(first.state[block]).is_free() ? 1U : 0U;
    }
    if (block == blocks) {
      block = 0;
      ++slab;
    }
  }
  next_slab_ = slab;
  next_block_ = block;
  found_in_round_ += count;
  std::ranges::reverse(found.first(count));
  return count;
}

void SlabList::end_round() noexcept {
  if (!std::exchange(in_round_, false)) {
    return;
  }
  const std::size_t slabs = slabs_.size();
  const bool thin = found_in_round_ * low_yield < blocks_;
  slabs_for_next_round_ = thin ? slabs + 1 + slabs / low_yield : 0;
}

}  // namespace pinyard::pool
