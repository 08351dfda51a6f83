#include "growing_pool.hpp"

#include <algorithm>
#include <cstdlib>
#include <new>
#include <utility>

namespace pinyard::openmpi {
namespace {

constexpr std::size_t default_pool_size = std::size_t{32} << 20U;
// Room for a pool to round a block up to its own units.
constexpr std::size_t rounding_room = std::size_t{2} << 20U;
constexpr std::size_t block_alignment = 64;

// A small block carries its own Block in front, so it is allocated and freed with no lock. Its
// address is then the only kind that is no multiple of 64.
struct alignas(std::max_align_t) SmallHeader {
  static constexpr std::size_t largest_size = 2048;

  static void* wrap(Block& block) noexcept {
    auto* header = new (reinterpret_cast<void*>(block.buffer().address())) SmallHeader{};
    header->block = std::move(block);
    header->check = ~reinterpret_cast<std::uintptr_t>(header);
    return header + 1;
  }

  // Null unless a small block that is in use starts there.
  static SmallHeader* before(std::uintptr_t address) noexcept {
    if (address % block_alignment != sizeof(SmallHeader)) return nullptr;
    auto* header = reinterpret_cast<SmallHeader*>(address - sizeof(SmallHeader));
    return header->check == ~reinterpret_cast<std::uintptr_t>(header) ? header : nullptr;
  }

  Block block;
  std::uintptr_t check = 0;
};
static_assert(sizeof(SmallHeader) < block_alignment);

// The change in small blocks' bytes that this thread has not yet told their GrowingPool.
struct SmallBalance {
  static constexpr std::ptrdiff_t limit = 256 << 10;

  GrowingPool* pool = nullptr;
  std::ptrdiff_t bytes = 0;
};
[[gnu::tls_model("initial-exec")]] constinit thread_local SmallBalance small_balance;

std::ptrdiff_t bytes_of(const Block& block) noexcept {
  return static_cast<std::ptrdiff_t>(block.buffer().size());
}

}  // namespace

GrowingPool::GrowingPool(const PoolOptions& options, std::size_t spare_bytes) noexcept
    : options_{options}, spare_bytes_{spare_bytes} {}

Result<void*> GrowingPool::allocate(std::size_t size, std::size_t alignment,
                                    std::size_t max_capacity) {
  // Pairs with the release in allocate_locked().
  Pool* const pool = small_blocks_from_.load(std::memory_order_acquire);
  if (pool != nullptr && is_small(size, alignment)) [[likely]] {
    if (Result<Block> block = pool->allocate(sizeof(SmallHeader) + size)) [[likely]] {
      count_small(block->buffer().address(), bytes_of(*block));
      return SmallHeader::wrap(*block);
    }
  }
  return allocate_locked(std::max<std::size_t>(size, 1), alignment, max_capacity);
}

Result<void> GrowingPool::free(void* address) noexcept {
  const auto at = reinterpret_cast<std::uintptr_t>(address);
  SmallHeader* const header = options_.memory == Memory::host ? SmallHeader::before(at) : nullptr;
  if (header == nullptr) return free_locked(at);
  Block block = std::move(header->block);
  header->check = 0;
  const std::ptrdiff_t bytes = bytes_of(block);
  block.reset();
  count_small(at, -bytes);
  return {};
}

Result<Buffer> GrowingPool::block_at(void* address) noexcept {
  const auto at = reinterpret_cast<std::uintptr_t>(address);
  if (const auto* header = options_.memory == Memory::host ? SmallHeader::before(at) : nullptr) {
    return Buffer{address, header->block.buffer().size() - sizeof(SmallHeader)};
  }
  const std::lock_guard lock{mutex_};
  if (const Recent& recent = recent_slot(at); recent.address == at) return recent.block.buffer();
  Result<Block> block = adopt(at);
  if (!block) return block.error();
  return block->release();
}

void GrowingPool::trim() noexcept {
  const std::lock_guard lock{mutex_};
  for (auto& [end, arena] : arenas_) arena.freed_since_trim = true;
  trim_arenas();
}

GrowthStats GrowingPool::stats() noexcept {
  const std::lock_guard lock{mutex_};
  return stats_;
}

bool GrowingPool::is_small(std::size_t size, std::size_t alignment) const noexcept {
  return size <= SmallHeader::largest_size && alignment <= alignof(SmallHeader) &&
         (alignment & (alignment - 1)) == 0 && options_.memory == Memory::host;
}

[[gnu::always_inline]] inline void GrowingPool::count_small(std::uintptr_t address,
                                                            std::ptrdiff_t bytes) noexcept {
  SmallBalance& balance = small_balance;
  if (balance.pool == this && std::abs(balance.bytes + bytes) < SmallBalance::limit) [[likely]] {
    balance.bytes += bytes;
    return;
  }
  if (balance.pool != nullptr) balance.pool->report_small(address, balance.bytes);
  balance = {this, bytes};
}

// `address` is that of the latest block, which stands for them all.
[[gnu::noinline]] void GrowingPool::report_small(std::uintptr_t address,
                                                 std::ptrdiff_t bytes) noexcept {
  const std::lock_guard lock{mutex_};
  if (bytes < 0) {
    note_freed(address, static_cast<std::size_t>(-bytes));
    for (auto& [end, arena] : arenas_) arena.freed_since_trim = true;
  }
  count(bytes);
}

[[gnu::noinline]] Result<void*> GrowingPool::allocate_locked(std::size_t size,
                                                             std::size_t alignment,
                                                             std::size_t max_capacity) {
  if ((alignment & (alignment - 1)) != 0) [[unlikely]] {
    return Error::literal(Errc::invalid, "an alignment must be a power of two");
  }
  const std::lock_guard lock{mutex_};
  if (void* address = reuse_idle(size, alignment)) return address;
  const bool small = is_small(size, alignment);
  Result<Block> block =
      new_block(small ? sizeof(SmallHeader) + size : size, alignment, max_capacity);
  if (!block) return block.error();
  count(bytes_of(*block));
  if (!small) return hand_out(*block);
  small_blocks_from_.store(&current_->pool, std::memory_order_release);
  return SmallHeader::wrap(*block);
}

[[gnu::noinline]] Result<void> GrowingPool::free_locked(std::uintptr_t address) noexcept {
  const std::lock_guard lock{mutex_};
  std::size_t size = 0;
  if (Recent& recent = recent_slot(address); recent.address == address) [[likely]] {
    if (idle_count_ == idle_.size()) {
      drop(idle_[0].slot->block);
      forget_idle(0);
    }
    size = recent.block.buffer().size();
    idle_[idle_count_++] = {&recent, std::exchange(recent.address, 0), size};
  } else {
    Result<Block> block = adopt(address);
    if (!block) return block.error();
    size = block->buffer().size();
    drop(*block);
  }
  count(-static_cast<std::ptrdiff_t>(size));
  return {};
}

[[gnu::always_inline]] inline void* GrowingPool::reuse_idle(std::size_t size,
                                                            std::size_t alignment) noexcept {
  const std::size_t low_bits = alignment != 0 ? alignment - 1 : 0;
  for (std::size_t position = idle_count_; position-- > 0;) {
    const Idle idle = idle_[position];
    if (size > idle.size || idle.size - size > size / 4 || (idle.address & low_bits) != 0) continue;
    forget_idle(position);
    idle.slot->address = idle.address;
    count(static_cast<std::ptrdiff_t>(idle.size));
    return reinterpret_cast<void*>(idle.address);
  }
  return nullptr;
}

void GrowingPool::forget_idle(std::size_t position) noexcept {
  for (--idle_count_; position < idle_count_; ++position) idle_[position] = idle_[position + 1];
}

void GrowingPool::drop_idle() noexcept {
  while (idle_count_ != 0) drop(idle_[--idle_count_].slot->block);
}

[[gnu::noinline]] Result<Block> GrowingPool::new_block(std::size_t size, std::size_t alignment,
                                                       std::size_t max_capacity) {
  if (current_ != nullptr && size < current_->refused_size) {
    if (Block block = try_arena(*current_, size, alignment)) return block;
  }

  drop_idle();
  for (auto& [end, arena] : arenas_) {
    if (size >= arena.refused_size) continue;
    if (Block block = try_arena(arena, size, alignment)) return block;
  }
  Result<Block> grown = grow(size, alignment, max_capacity);
  if (grown || max_capacity != SIZE_MAX) return grown;
  for (auto& [end, arena] : arenas_) {  // the memory has run out, so the last gaps matter
    if (Block block = try_arena(arena, size, alignment)) return block;
  }
  return grown;
}

Block GrowingPool::try_arena(Arena& arena, std::size_t size, std::size_t alignment) noexcept {
  if (size > arena.pool.extent().size()) return {};
  if (Result<Block> block = arena.pool.allocate(size, alignment)) [[likely]] {
    current_ = &arena;
    return *std::move(block);
  }
  ++stats_.refusals;
  // Half the size, lest requests that shrink by a little each be refused in turn.
  arena.refused_size = std::min(arena.refused_size, size / 2);
  arena.freed_since_refusal = 0;
  return {};
}

// Each pool doubles the room, so there are few. Huge pages or a GPU may not have that much, and
// then the next is just large enough.
Result<Block> GrowingPool::grow(std::size_t size, std::size_t alignment, std::size_t max_capacity) {
  PoolOptions options = options_;
  std::size_t needed = 0;
  if (__builtin_add_overflow(size, std::max(alignment, rounding_room), &needed)) {
    return Error::literal(Errc::invalid, "no pool can be that large");
  }
  const std::size_t allowed = max_capacity - std::min(capacity_, max_capacity);
  if (needed > allowed) return Error::literal(Errc::exhausted, "the pools are at their limit");
  const std::size_t least = options.size != 0 ? options.size : default_pool_size;
  options.size = std::min(std::max({needed, capacity_, least}), allowed);
  Result<Pool> pool = Pool::create(options);
  if (!pool && options.size > needed) {
    options.size = needed;
    pool = Pool::create(options);
  }
  if (!pool) return pool.error();
  Result<Block> block = pool->allocate(size, alignment);
  if (!block) return block;

  const Buffer extent = pool->extent();
  current_ = &arenas_[extent.address() + extent.size()];
  current_->pool = *std::move(pool);
  current_->begin = extent.address();
  capacity_ += extent.size();
  ++stats_.pools;
  return block;
}

GrowingPool::Arena* GrowingPool::arena_of(std::uintptr_t address) noexcept {
  const auto found = arenas_.upper_bound(address);
  return found != arenas_.end() && found->second.begin <= address ? &found->second : nullptr;
}

GrowingPool::Recent& GrowingPool::recent_slot(std::uintptr_t address) noexcept {
  return recent_[(address * 0x9e3779b97f4a7c15 >> 48U) % recent_.size()];
}

Result<Block> GrowingPool::adopt(std::uintptr_t address) noexcept {
  Arena* const arena = arena_of(address);
  if (arena == nullptr) return Error::literal(Errc::invalid, "it is in none of these pools");
  return arena->pool.adopt(address);
}

void* GrowingPool::hand_out(Block& block) noexcept {
  const std::uintptr_t address = block.buffer().address();
  Recent& recent = recent_slot(address);
  if (recent.block && recent.address == 0) {  // an idle block keeps its slot
    block.release();
  } else {
    if (recent.block) recent.block.release();
    recent = {std::move(block), address};
  }
  return reinterpret_cast<void*>(address);
}

void GrowingPool::drop(Block& block) noexcept {
  note_freed(block.buffer().address(), block.buffer().size());
  block.reset();
}

// A full pool is asked again only once a part of it is free, so that a refusal is paid for by many
// frees.
void GrowingPool::note_freed(std::uintptr_t address, std::size_t bytes) noexcept {
  Arena* const arena = arena_of(address);
  if (arena == nullptr) return;
  arena->freed_since_trim = true;
  if (arena->refused_size == SIZE_MAX) return;
  arena->freed_since_refusal += bytes;
  if (arena->freed_since_refusal >= arena->pool.extent().size() / 8) arena->refused_size = SIZE_MAX;
}

[[gnu::always_inline]] inline void GrowingPool::count(std::ptrdiff_t bytes) noexcept {
  in_use_ += bytes;
  peak_since_trim_ = std::max(peak_since_trim_, in_use_);
  if (static_cast<std::size_t>(peak_since_trim_ - in_use_) > spare_bytes_) trim_arenas();
}

[[gnu::noinline]] void GrowingPool::trim_arenas() noexcept {
  drop_idle();
  for (auto& [end, arena] : arenas_) {
    if (!std::exchange(arena.freed_since_trim, false)) continue;
    static_cast<void>(arena.pool.trim());  // some memory cannot be given back
    ++stats_.trims;
  }
  peak_since_trim_ = in_use_;
}

}  // namespace pinyard::openmpi
