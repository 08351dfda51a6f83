// What a thread keeps for each pool that it uses, and how that ends: with the thread, or with the
// pool, whichever goes first.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <utility>

#include "pool/heap/stock.hpp"

namespace pinyard::pool {

class Core;
struct Tenant;

// Belongs to its thread, and lies in pages that a forked child sees as zeroes.
struct LocalCache : detail::PoolCache {
  LocalCache* next = nullptr;  // of the same thread
  Tenant* tenant = nullptr;

  // Less the blocks in the stacks, this is the number of Blocks that the thread has made and not
  // ended. So the fast path counts them at no cost.
  std::int64_t balance = 0;

  bool fences = false;      // no barrier from outside reaches it, so it is never made current
  std::uint16_t owner = 0;  // as spans name its seat; 0 while it has none
  Seat no_seat = {{0}, {seat_seized}, {0}};

  bool pop(unsigned size_class, State state, Slot& slot) noexcept {
    return fenced([&] { return detail::pop_block(*this, size_class, state.bits(), slot); });
  }
  bool push(std::size_t size_class, Slot slot) noexcept {
    return fenced([&] { return detail::push_block(*this, size_class, slot); });
  }

  // False if the seat is closed; then the pool's own count must take the change.
  bool count(std::int64_t blocks) noexcept {
    return fenced([&] {
      if (!seat->enter()) {
        return false;
      }
      balance += blocks;
      seat->leave();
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
    seat->busy.exchange(1);  // With the load below, pairs with close_seat() and leaves_within().
    if (seat->closed.load() == 0 && step()) {
      return true;
    }
    seat->leave();
    return false;
  }
};

// The part of a cache that belongs to the pool.
struct Tenant {
  LocalCache* cache = nullptr;
  std::array<Stock, class_count> stocks;
  unsigned seat_search_pause = 0;
};

LocalCache* find_other_cache(const detail::PoolFront& pool) noexcept;

// This thread's cache for the pool, or null.
inline LocalCache* find_cache(const detail::PoolFront& pool) noexcept {
  detail::PoolCache* const current = detail::current_pool_cache;
  if (current->pool.load(std::memory_order_relaxed) == &pool) [[likely]] {
    return static_cast<LocalCache*>(current);
  }
  return find_other_cache(pool);
}

// Null if there is no memory for one. The caller has a handle of the pool.
LocalCache* make_cache(Core& core) noexcept;

// Starts afresh in a new seat, with no slabs. False if none is vacant.
bool reseat(Core& core, LocalCache& cache) noexcept;

// At the end of the last handle: closes every cache of the pool, and returns the Blocks that they
// counted. Nothing if that cannot be known.
std::optional<std::int64_t> close_caches(Core& core) noexcept;

// At the end of the pool, when no thread can use them any more.
void dismiss_caches(Core& core) noexcept;

}  // namespace pinyard::pool
