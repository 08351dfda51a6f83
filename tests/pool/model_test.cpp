// The heaps against a simple model: a map of the live blocks.
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <map>

#include "pool/fixtures.hpp"

namespace pinyard::test {
namespace {

constexpr std::size_t model_capacity = 2 * MiB;

std::size_t pick(std::size_t least, std::size_t beyond) {
  return *rc::gen::resize(100, rc::gen::inRange(least, beyond));
}

class Model {
 public:
  explicit Model(Heap heap) : heap_{heap}, pool_{shared_pool(model_capacity, heap)} {}

  void step() {
    const std::size_t choice = blocks_.empty() ? 0 : pick(0, 9);
    if (choice < 4) return allocate();
    Block block = std::move(
        blocks_.extract(std::next(blocks_.begin(), static_cast<long>(pick(0, blocks_.size()))))
            .mapped());
    RC_ASSERT(stamp_of(block) == offset_in(pool_, block));
    const std::size_t size = block.buffer().size();
    if (choice == 4) {
      const std::size_t wanted = any_size();
      keep(block, block.resize(wanted) ? wanted : size);
    } else if (choice == 5) {
      block = must(pool_.take(must(block.give())));
      keep(block, size);
    } else if (choice == 6) {
      must(pool_.trim());
      keep(block, size);
    }
  }

  void compare() {
    std::size_t used = 0;
    std::size_t end = 0;
    for (const auto& [offset, block] : blocks_) {
      RC_ASSERT(offset >= end);
      end = offset + block.buffer().size();
      used += block.buffer().size();
    }
    RC_ASSERT(end <= pool_.extent().size());
    RC_ASSERT(pool_.stats().used == used);
    must(pool_.check());
  }

  bool empties() {
    blocks_.clear();
    return is_whole(pool_);
  }

 private:
  static std::size_t any_size() { return pick(8, std::size_t{64} << pick(0, 15)); }

  void keep(Block& block, std::size_t size) {
    RC_ASSERT(block.buffer().size() == size);
    const std::size_t offset = offset_in(pool_, block);
    stamp(block, offset);
    RC_ASSERT(blocks_.emplace(offset, std::move(block)).second);
  }

  // The gaps in which this heap may place the block, by their offsets.
  std::map<std::size_t, std::size_t> gaps_for(std::size_t size, std::size_t alignment) const {
    std::map<std::size_t, std::size_t> gaps;
    std::size_t start = 0;
    const auto gap_until = [&](std::size_t end) {
      if (align_up(start, alignment) + size <= end) gaps[start] = end - start;
    };
    for (const auto& [offset, block] : blocks_) {
      if (heap_ == Heap::range) gap_until(offset);
      start = align_up(offset + block.buffer().size(), 64);
    }
    gap_until(model_capacity);
    return gaps;
  }

  void allocate() {
    const std::size_t size = any_size();
    const std::size_t alignment = pick(0, 4) == 0 ? 64 << pick(0, 10) : 64;
    const auto gaps = gaps_for(size, alignment);
    auto block = pool_.allocate(size, alignment);
    if (heap_ != Heap::slab) RC_ASSERT(block.has_value() == !gaps.empty());
    if (!block) {
      RC_ASSERT(block.error().code() == Errc::exhausted);
      return;
    }
    const std::size_t offset = offset_in(pool_, *block);
    RC_ASSERT(offset % alignment == 0U);
    if (heap_ != Heap::slab) {
      RC_ASSERT(offset >= gaps.begin()->first);
      const auto [start, length] = *std::prev(gaps.upper_bound(offset));
      RC_ASSERT(offset == align_up(start, alignment));
      for (const auto& other : gaps) RC_ASSERT(length <= other.second);
    }
    keep(*block, size);
  }

  Heap heap_;
  Pool pool_;
  std::map<std::size_t, Block> blocks_;
};

void follow_model(Heap heap) {
  Model model{heap};
  for (std::size_t steps = pick(0, under_sanitizer ? 60 : 300); steps > 0; --steps) {
    model.step();
    model.compare();
  }
  RC_ASSERT(model.empties());
}

RC_GTEST_PROP(HeapModel, Slab, ()) { follow_model(Heap::slab); }
RC_GTEST_PROP(HeapModel, Range, ()) { follow_model(Heap::range); }
RC_GTEST_PROP(HeapModel, Bump, ()) { follow_model(Heap::bump); }

}  // namespace
}  // namespace pinyard::test
