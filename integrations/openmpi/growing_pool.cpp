#include "growing_pool.hpp"

#include <algorithm>
#include <utility>

namespace pinyard::openmpi {
namespace {

constexpr std::size_t default_pool_size = std::size_t{32} << 20U;
// Room for a pool to round a block up to its own units.
constexpr std::size_t rounding_room = std::size_t{2} << 20U;

}  // namespace

GrowingPool::GrowingPool(const PoolOptions& options, std::size_t spare_bytes) noexcept
    : options_{options}, spare_bytes_{spare_bytes} {}

Result<void*> GrowingPool::allocate(std::size_t size, std::size_t alignment) {
  const std::lock_guard lock{mutex_};
  Result<Block> block = new_block(size, alignment);
  if (!block) return block.error();
  ++stats_.allocations;
  return hand_out(*block);
}

Result<void*> GrowingPool::resize(void* address, std::size_t size) {
  const std::lock_guard lock{mutex_};
  pools_.reserve(pools_.size() + 1);  // an exception below would free the block
  Result<Block> block = take_back(address);
  if (!block) return block.error();
  if (block->resize(std::max<std::size_t>(size, 1))) return hand_out(*block);

  Result<Block> moved = new_block(size, 0);
  const Result<void> copied = moved ? copy(moved->buffer(), block->buffer()) : moved.error();
  if (copied) return hand_out(*moved);
  hand_out(*block);
  return copied.error();
}

Result<void> GrowingPool::free(void* address) noexcept {
  const std::lock_guard lock{mutex_};
  if (const Result<Block> block = take_back(address); !block) return block.error();
  ++stats_.frees;
  if (peak_since_trim_ - in_use_ > spare_bytes_) trim_pools();
  return {};
}

void GrowingPool::trim() noexcept {
  const std::lock_guard lock{mutex_};
  trim_pools();
}

GrowthStats GrowingPool::stats() noexcept {
  const std::lock_guard lock{mutex_};
  return stats_;
}

// Oldest first: pages that were used before are likely to be registered still.
Result<Block> GrowingPool::new_block(std::size_t size, std::size_t alignment) {
  size = std::max<std::size_t>(size, 1);
  for (Pool& pool : pools_) {
    if (size > pool.extent().size()) continue;
    if (Result<Block> block = pool.allocate(size, alignment)) return block;
  }
  if (const Result<void> grown = grow(size, alignment); !grown) return grown.error();
  Result<Block> block = pools_.back().allocate(size, alignment);
  if (!block) {
    capacity_ -= pools_.back().extent().size();
    pools_.pop_back();
    --stats_.pools;
  }
  return block;
}

// Each pool doubles the room, so there are few. Huge pages or a GPU may not have that much, and
// then the next is just large enough.
Result<void> GrowingPool::grow(std::size_t size, std::size_t alignment) {
  PoolOptions options = options_;
  std::size_t needed = 0;
  if (__builtin_add_overflow(size, std::max(alignment, rounding_room), &needed)) {
    return Error::literal(Errc::invalid, "no pool can be that large");
  }
  options.size =
      std::max({needed, capacity_, options.size != 0 ? options.size : default_pool_size});
  Result<Pool> pool = Pool::create(options);
  if (!pool && options.size > needed) {
    options.size = needed;
    pool = Pool::create(options);
  }
  if (!pool) return pool.error();
  pools_.push_back(*std::move(pool));
  capacity_ += pools_.back().extent().size();
  ++stats_.pools;
  return {};
}

Result<Block> GrowingPool::take_back(void* address) noexcept {
  const auto at = reinterpret_cast<std::uintptr_t>(address);
  const auto owner = std::find_if(pools_.begin(), pools_.end(), [at](const Pool& pool) {
    return at - pool.extent().address() < pool.extent().size();
  });
  if (owner == pools_.end()) return Error::literal(Errc::invalid, "it is in none of these pools");
  Result<Block> block = owner->adopt(at);
  if (block) in_use_ -= block->buffer().size();
  return block;
}

void* GrowingPool::hand_out(Block& block) noexcept {
  const Buffer buffer = block.release();
  in_use_ += buffer.size();
  peak_since_trim_ = std::max(peak_since_trim_, in_use_);
  return reinterpret_cast<void*>(buffer.address());
}

void GrowingPool::trim_pools() noexcept {
  for (Pool& pool : pools_) static_cast<void>(pool.trim());  // some memory cannot be given back
  peak_since_trim_ = in_use_;
  ++stats_.trims;
}

}  // namespace pinyard::openmpi
