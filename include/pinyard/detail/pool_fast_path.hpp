// What the inlined Pool::allocate() and Block::reset() need. Not part of the interface.
#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>

#include <pinyard/buffer.hpp>
#include <pinyard/result.hpp>

namespace pinyard::inline v1::detail {

// Size classes rise in steps of 64 bytes to 1 KiB, then in eight steps for each doubling.
inline constexpr std::size_t block_grain = 64;
inline constexpr std::size_t largest_class_size = std::size_t{1} << 20;
inline constexpr unsigned class_count = 96;

constexpr unsigned size_class_of(std::size_t size) noexcept {
  const std::size_t last = (size - 1) / block_grain;
  if (last < 16) [[likely]] {
    return static_cast<unsigned>(last);
  }
  const auto step = static_cast<unsigned>(60 - std::countl_zero(last));
  return 8 * step + static_cast<unsigned>(last >> step);
}

// Who has a block; 0 when it is free. The top bits are the low bits of the size asked for.
using StateWord = std::atomic<std::uint64_t>;
inline constexpr unsigned state_size_shift = 44;

struct BlockSlot {
  StateWord* state;
  std::uintptr_t address;
};

// A thread's place in a pool, in shared memory. The thread owns its slabs while the seat is open.
// To take them away, another thread closes the seat, forces a barrier on every CPU, and then
// finds `busy` clear.
struct alignas(64) PoolSeat {
  std::atomic<std::uint32_t> busy;
  std::atomic<std::uint32_t> closed;
  std::atomic<std::uint32_t> holder;  // 0: vacant

  [[nodiscard]] bool enter() noexcept {
    busy.store(1, std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);  // Pairs with that barrier.
    if (closed.load(std::memory_order_relaxed) == 0) [[likely]] {
      return true;
    }
    leave();
    return false;
  }

  // Pairs with the acquire of whoever closed the seat.
  void leave() noexcept { busy.store(0, std::memory_order_release); }
};

struct PoolFront {
  Memory memory;
  int device;
};

// One thread's free blocks in one pool. A forked child sees it as zeroes, which match nothing.
struct PoolCache {
  static constexpr unsigned depth = 126;

  std::atomic<PoolFront*> pool;
  PoolSeat* seat;
  std::uint64_t tenure;  // never repeats in a process; leaves room for a size class below it
  std::uint64_t held;    // the state of a block that this member holds, less its size
  std::array<std::uint32_t, class_count> counts;
  std::array<std::array<BlockSlot, depth>, class_count> stacks;
};

// The cache that this thread used last. Never null.
PINYARD_EXPORT extern __thread PoolCache* current_pool_cache
    __attribute__((tls_model("initial-exec")));

// The contents of a Block.
struct Grant {
  PoolFront* pool = nullptr;
  BlockSlot slot = {};
  std::size_t size = 0;
  std::uint64_t origin = 0;  // the tenure of the cache that it came from, and its size class
};

// The cache must be this thread's. A death after the store leaves a block for reclaim().
[[gnu::always_inline]] inline bool pop_block(PoolCache& cache, unsigned size_class,
                                             std::uint64_t state, BlockSlot& slot) noexcept {
  PoolSeat& seat = *cache.seat;
  const std::uint32_t count = cache.counts[size_class];
  if (count == 0 || !seat.enter()) [[unlikely]] {
    return false;
  }
  cache.counts[size_class] = count - 1;
  slot = cache.stacks[size_class][count - 1];
  slot.state->store(state, std::memory_order_relaxed);
  seat.leave();
  return true;
}

[[gnu::always_inline]] inline bool push_block(PoolCache& cache, std::size_t size_class,
                                              BlockSlot slot) noexcept {
  PoolSeat& seat = *cache.seat;
  const std::uint32_t count = cache.counts[size_class];
  if (count == PoolCache::depth || !seat.enter()) [[unlikely]] {
    return false;
  }
  cache.counts[size_class] = count + 1;
  cache.stacks[size_class][count] = slot;
  slot.state->store(0, std::memory_order_release);  // Pairs with whoever finds the block free.
  seat.leave();
  return true;
}

PINYARD_EXPORT Result<Grant> allocate_slowly(PoolFront* pool, std::size_t size,
                                             std::size_t alignment) noexcept;
PINYARD_EXPORT void free_slowly(PoolFront* pool, BlockSlot slot, std::uint64_t origin) noexcept;

struct PoolAccess;

}  // namespace pinyard::inline v1::detail
