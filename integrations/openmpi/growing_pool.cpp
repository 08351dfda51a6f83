#include "growing_pool.hpp"

#include <algorithm>
#include <utility>

namespace pinyard::openmpi {
namespace {

constexpr std::size_t default_pool_size = std::size_t{32} << 20U;
// Room for a pool to round a block up to its own units.
constexpr std::size_t rounding_room = std::size_t{2} << 20U;

// GPU memory and explicit huge pages cannot be elastic, and keep their pages.
Result<Pool> create_elastic(PoolOptions options) noexcept {
  options.elastic = true;
  if (Result<Pool> pool = Pool::create(options)) return pool;
  options.elastic = false;
  return Pool::create(options);
}

}  // namespace

Result<void*> GrowingPool::allocate(std::size_t size, std::size_t alignment,
                                    std::size_t max_capacity) {
  if ((alignment & (alignment - 1)) != 0) {
    return Error::literal(Errc::invalid, "an alignment must be a power of two");
  }
  if (size > PTRDIFF_MAX / 2 || alignment > PTRDIFF_MAX / 2) {
    return Error::literal(Errc::invalid, "no pool can be that large");
  }
  const bool has_header = options_.memory == Memory::host;
  const std::size_t offset = has_header ? std::max(alignment, header_room) : 0;
  size = offset + std::max<std::size_t>(size, 1);

  const std::lock_guard lock{mutex_};
  Result<Block> block = new_block(size, alignment, max_capacity);
  if (!block) return block.error();
  count(size);
  if (has_header) return Header::wrap(*block, offset);
  return reinterpret_cast<void*>(block->release().address());
}

Result<Buffer> GrowingPool::block_at(void* address) noexcept {
  if (options_.memory != Memory::host) {
    Result<Block> block = adopt(address);
    if (!block) return block.error();
    return block->release();
  }
  const Header* const header = Header::before(address);
  if (header == nullptr) return Error::literal(Errc::invalid, "no block in use starts there");
  const Buffer whole = header->block.buffer();
  return Buffer{address,
                whole.address() + whole.size() - reinterpret_cast<std::uintptr_t>(address)};
}

GrowthStats GrowingPool::stats() noexcept {
  const std::lock_guard lock{mutex_};
  return {pools_.size(), refusals_};
}

Result<Block> GrowingPool::adopt(void* address) noexcept {
  const auto at = reinterpret_cast<std::uintptr_t>(address);
  const std::lock_guard lock{mutex_};
  for (Pool& pool : pools_) {
    if (at - pool.extent().address() < pool.extent().size()) return pool.adopt(at);
  }
  return Error::literal(Errc::invalid, "it is in none of these pools");
}

// Pools that are nearly full would each refuse every few requests. So it also grows when a round
// through them all has found little room.
Result<Block> GrowingPool::new_block(std::size_t size, std::size_t alignment,
                                     std::size_t max_capacity) {
  for (std::size_t tried = 0; tried < pools_.size(); ++tried) {
    const std::size_t index = (current_ + tried) % pools_.size();
    if (Block block = try_pool(index, size, alignment)) return block;
    const bool ends_round = index + 1 == pools_.size();
    if (ends_round && bytes_this_round_.exchange(0) < capacity_ / 8) break;
  }
  Result<Block> grown = grow(size, alignment, max_capacity);
  if (grown) return grown;
  for (std::size_t index = 0; index < pools_.size(); ++index) {
    if (Block block = try_pool(index, size, alignment)) return block;
  }
  return grown;
}

Block GrowingPool::try_pool(std::size_t index, std::size_t size, std::size_t alignment) noexcept {
  if (size > pools_[index].extent().size()) return {};
  Result<Block> block = pools_[index].allocate(size, alignment);
  if (!block) {
    ++refusals_;
    return {};
  }
  use(index);
  return *std::move(block);
}

// Each pool doubles the room, so there are few. Huge pages or a GPU may not have that much, and
// then the next is just large enough.
Result<Block> GrowingPool::grow(std::size_t size, std::size_t alignment, std::size_t max_capacity) {
  const std::size_t needed = size + std::max(alignment, rounding_room);
  const std::size_t allowed = max_capacity - std::min(capacity_, max_capacity);
  if (needed > allowed) return Error::literal(Errc::exhausted, "the pools are at their limit");
  PoolOptions options = options_;
  const std::size_t least = options.size != 0 ? options.size : default_pool_size;
  options.size = std::min(std::max({needed, capacity_, least}), allowed);
  Result<Pool> pool = create_elastic(options);
  if (!pool && options.size > needed) {
    options.size = needed;
    pool = create_elastic(options);
  }
  if (!pool) return pool.error();
  Result<Block> block = pool->allocate(size, alignment);
  if (!block) return block;
  capacity_ += pools_.emplace_back(*std::move(pool)).extent().size();
  use(pools_.size() - 1);
  return block;
}

void GrowingPool::use(std::size_t index) noexcept {
  current_ = index;
  if (options_.memory == Memory::host) {
    host_pool_.store(&pools_[index], std::memory_order_release);
  }
}

}  // namespace pinyard::openmpi
