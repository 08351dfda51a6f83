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
  ThreadSlot no_slot = {{0}, {slot_revoked}, {0}};

  bool pop(unsigned size_class, State state, RawBlock& raw) noexcept {
    return fenced([&] { return detail::pop_block(*this, size_class, state.bits(), raw); });
  }
  bool push(std::size_t size_class, RawBlock raw) noexcept {
    return fenced([&] { return detail::push_block(*this, size_class, raw); });
  }

  // False if the slot is closed; then the pool's own count must take the change.
  bool count(std::int64_t blocks) noexcept {
    return fenced([&] {
      if (!slot->enter()) {
        return false;
      }
      balance += blocks;
      slot->leave();
      return true;
    });
  }

  // Forgets the blocks in the stack; a later search finds them again.
  void drop_stack(unsigned size_class) noexcept { balance -= std::exchange(counts[size_class], 0); }

 private:
  template <class Step>
  bool fenced(Step step) noexcept {
    if (!fences) [[likely]] {
      return step();
    }
    slot->busy.exchange(1);  // With the load below, pairs with close_slot() and leaves_within().
    if (slot->closed.load() == 0 && step()) {
      return true;
    }
    slot->leave();
    return false;
  }
};

// The part of a cache that belongs to the pool.
struct CacheEntry {
  LocalCache* cache = nullptr;
  std::array<SlabList, class_count> slab_lists;
  unsigned slot_search_pause = 0;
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

// Starts afresh in a new slot, with no slabs. False if none is vacant.
bool renew_slot(Core& core, LocalCache& cache) noexcept;

// At the end of the last handle: closes every cache of the pool, and returns the Blocks that they
// counted. Nothing if that cannot be known.
std::optional<std::int64_t> close_caches(Core& core) noexcept;

// At the end of the pool, when no thread can use them any more.
void detach_caches(Core& core) noexcept;

}  // namespace pinyard::pool
