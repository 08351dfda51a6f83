// What the inlined Pool::allocate() and Block::reset() need. Not part of the interface.
#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>

#include <pinyard/buffer.hpp>
#include <pinyard/result.hpp>

namespace pinyard::detail {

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

struct RawBlock {
  StateWord* state;
  std::uintptr_t address;
};

// A thread's entry in a pool, in shared memory. The thread owns its slabs while the slot is open.
// To take them away, another thread closes the slot, forces a barrier on every CPU, and then takes
// all but the slab that `busy` names.
struct alignas(64) ThreadSlot {
  std::atomic<std::uint32_t> first_slab;  // of a list, under the pool's lock
  std::atomic<std::uint32_t> closed;
  std::atomic<std::uint32_t> holder;  // 0: vacant
  std::atomic<std::uint64_t> busy;    // the address of the block that the thread is changing, or 0
  std::atomic<std::uint64_t> extent;  // where the thread has the extent mapped

  // `fences`: no barrier from outside reaches this thread.
  [[nodiscard, gnu::always_inline]] bool enter(std::uintptr_t address, bool fences) noexcept {
    busy.store(address, std::memory_order_release);
    if (fences) busy.exchange(address);
    std::atomic_signal_fence(std::memory_order_seq_cst);  // Pairs with that barrier.
    if ((fences ? closed.load() : closed.load(std::memory_order_relaxed)) == 0) [[likely]] {
      return true;
    }
    leave();
    return false;
  }

  // Pairs with the acquire of whoever closed the slot.
  void leave() noexcept { busy.store(0, std::memory_order_release); }
};

struct PoolBase {
  Memory memory;
  int device;
};

// One thread's free blocks in one pool. A forked child sees it as zeroes, which match nothing.
struct PoolCache {
  static constexpr unsigned depth = 126;

  // The low bits of an origin are a size class, or a number above those for a block of no cache.
  static constexpr std::uint64_t origin_mask = 127;

  struct SizeClass {
    std::uint64_t origin;  // changes when the thread loses these slabs, and never repeats
    std::uint32_t count;   // of the blocks in the stack
    std::uint32_t limit;   // of that count; it grows as far as the bound on idle memory allows
  };

  std::atomic<PoolBase*> pool;
  ThreadSlot* slot;
  std::uint64_t held;  // the state of a block that this member holds, less its size
  alignas(16) std::array<SizeClass, origin_mask + 1> classes;
  std::array<std::array<RawBlock, depth>, class_count> stacks;
};

// The cache that this thread used last. Never null.
PINYARD_EXPORT extern __thread PoolCache* current_pool_cache
    __attribute__((tls_model("initial-exec")));

// The contents of a Block.
struct Allocation {
  PoolBase* pool = nullptr;
  RawBlock raw = {};
  std::size_t size = 0;
  std::uint64_t origin = 0;  // see PoolCache::SizeClass
};

// The cache must be this thread's. A death after the store leaves a block for reclaim().
[[gnu::always_inline]] inline bool pop_block(PoolCache& cache, unsigned size_class,
                                             std::uint64_t state, RawBlock& raw,
                                             bool fences = false) noexcept {
  ThreadSlot& slot = *cache.slot;
  const std::uint32_t count = cache.classes[size_class].count;
  if (count == 0) [[unlikely]] {
    return false;
  }
  raw = cache.stacks[size_class][count - 1];
  if (!slot.enter(raw.address, fences)) [[unlikely]] {
    return false;
  }
  cache.classes[size_class].count = count - 1;
  raw.state->store(state, std::memory_order_relaxed);
  slot.leave();
  return true;
}

[[gnu::always_inline]] inline bool push_block(PoolCache& cache, std::size_t size_class,
                                              RawBlock raw, bool fences = false) noexcept {
  ThreadSlot& slot = *cache.slot;
  PoolCache::SizeClass& own = cache.classes[size_class];
  const std::uint32_t count = own.count;
  if (count == own.limit || !slot.enter(raw.address, fences)) [[unlikely]] {
    return false;
  }
  cache.stacks[size_class][count] = raw;
  raw.state->store(0, std::memory_order_release);  // Pairs with whoever finds the block free.
  // Counted last, so that an exit() from a signal handler never takes a held block for ended.
  std::atomic_signal_fence(std::memory_order_seq_cst);
  own.count = count + 1;
  slot.leave();
  return true;
}

PINYARD_EXPORT Result<Allocation> allocate_slowly(PoolBase* pool, std::size_t size,
                                                  std::size_t alignment) noexcept;
PINYARD_EXPORT void free_slowly(PoolBase* pool, RawBlock raw, std::uint64_t origin) noexcept;

struct PoolAccess;

}  // namespace pinyard::detail
