// What a thread keeps for each pool that it uses, and how that ends: with the thread, or with the
// pool, whichever goes first.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <utility>

#include "pool/alloc/slab_list.hpp"

namespace pinyard::pool {

class Core;
struct CacheEntry;

// Belongs to its thread, and lies in pages that a forked child sees as zeroes.
struct LocalCache : detail::PoolCache {
  LocalCache* next = nullptr;  // of the same thread
  CacheEntry* entry = nullptr;

  // Less the blocks in the stacks, this is the number of Blocks that the thread has made and not
  // ended. So the fast path counts them at no cost.
  std::int64_t balance = 0;

  bool fences = false;      // no barrier from outside reaches it, so it is never made current
  std::uint16_t owner = 0;  // as spans name its slot; 0 while it has none
  ThreadSlot no_slot = {{0}, {slot_revoked}, {0}, {0}, {0}};

  bool pop(unsigned size_class, State state, RawBlock& raw) noexcept {
    return detail::pop_block(*this, size_class, state.bits(), raw, fences);
  }
  bool push(std::size_t size_class, RawBlock raw) noexcept {
    return detail::push_block(*this, size_class, raw, fences);
  }

  // Frees a block of one of the thread's slabs, for a later search to find. False if the slot is
  // closed.
  bool free_in_slab(RawBlock raw) noexcept {
    if (!slot->enter(raw.address, fences)) return false;
    store_state(*raw.state, free_state);
    --balance;
    slot->leave();
    return true;
  }

  // False if the slot is closed; then the pool's own count must take the change.
  bool count(std::int64_t blocks) noexcept {
    if (!slot->enter(no_address, fences)) return false;
    balance += blocks;
    slot->leave();
    return true;
  }

 private:
  static constexpr std::uintptr_t no_address = 1;
};

// The part of a cache that belongs to the pool.
struct CacheEntry {
  LocalCache* cache = nullptr;
  std::array<SlabList, class_count> slab_lists;
  std::size_t slot_search_pause = 0;

  // The size classes of the last requests that took the lock while room was scarce.
  std::array<std::uint8_t, 32> recent_classes = {};
  std::size_t recent_count = 0;

  // What the thread itself has freed and keeps: the limits of its stacks, and the blocks that
  // overflowed them and have not been found again.
  std::array<std::size_t, class_count> overflowed = {};
  std::size_t idle_bytes = 0;
  std::size_t owned_bytes = 0;
};

LocalCache* find_other_cache(const detail::PoolBase& pool) noexcept;

// This thread's cache for the pool, or null.
inline LocalCache* find_cache(const detail::PoolBase& pool) noexcept {
  detail::PoolCache* const current = detail::current_pool_cache;
  if (current->pool.load(std::memory_order_relaxed) == &pool) [[likely]] {
    return static_cast<LocalCache*>(current);
  }
  return find_other_cache(pool);
}

// Null if there is no memory for one. The caller has a handle of the pool.
LocalCache* make_cache(Core& core) noexcept;

// For a cache that has no slot. False if none is vacant.
bool find_slot(Core& core, LocalCache& cache) noexcept;

// Empties the stack and the slab list. Blocks from those slabs no longer return to the stack. The
// caller has a handle of the pool.
void forget_slabs(LocalCache& cache, unsigned size_class) noexcept;

// At the end of the last handle: closes every cache of the pool, and returns the Blocks that they
// counted. Nothing if that cannot be known.
std::optional<std::int64_t> close_caches(Core& core) noexcept;

// At the end of the pool, when no thread can use them any more.
void detach_caches(Core& core) noexcept;

}  // namespace pinyard::pool
