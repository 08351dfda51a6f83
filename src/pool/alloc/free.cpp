#include "pool/alloc/free.hpp"

#include "os/exit.hpp"
#include "pool/format/pending.hpp"
#include "pool/format/references.hpp"
#include "pool/format/slabs.hpp"
#include "pool/member/event_count.hpp"
#include "pool/member/thread_slots.hpp"
#include "pool/recovery/sweep.hpp"

namespace pinyard::pool {
namespace {

// Of what a thread frees, it keeps at most twice what it has in use and three times the allowance,
// and never more than a quarter of the pool.
bool keeps_too_much(const Core& core, const CacheEntry& entry) noexcept {
  const std::size_t capacity = core.metadata().geometry().capacity();
  const std::size_t allowance = std::clamp(capacity / 48, MiB, 16 * MiB);
  return entry.idle_bytes > allowance + std::min(entry.owned_bytes / 3 * 2, capacity / 4);
}

unsigned idlest_class(const LocalCache& cache) noexcept {
  const auto idle = [&](unsigned size_class) {
    return (cache.classes[size_class].limit + cache.entry->overflowed[size_class]) *
           shapes[size_class].block_size;
  };
  unsigned idlest = 0;
  for (unsigned size_class = 1; size_class < class_count; ++size_class) {
    if (idle(size_class) > idle(idlest)) idlest = size_class;
  }
  return idlest;
}

[[gnu::cold]] void shed_idle_slabs(Core& core, LocalCache& cache) noexcept {
  // The limits only bound what is in the stacks, so lowering those of the largest may be enough.
  for (unsigned size_class = class_count; size_class-- != 0;) {
    detail::PoolCache::SizeClass& own = cache.classes[size_class];
    const std::size_t unused = std::exchange(own.limit, own.count) - own.count;
    cache.entry->idle_bytes -= unused * shapes[size_class].block_size;
    if (!keeps_too_much(core, *cache.entry)) return;
  }

  if (os::ExitCheck::in_signal_handler()) return;  // the lists of slabs are on the heap

  // Freeing never waits for the lock; the next overflow tries again.
  const std::optional<Handle> handle = Handle::if_any_left(core);
  PoolLock lock{core.membership()};
  if (!handle || !lock.try_acquire() || !is_open(*cache.slot)) return;
  while (keeps_too_much(core, *cache.entry)) give_up_slabs(lock, cache, idlest_class(cache));
}

// Once the block is free the pool may end, so that comes last.
bool free_to_own_slab(Core& core, LocalCache& cache, RawBlock raw, std::uint64_t origin) noexcept {
  const std::size_t size_class = origin & detail::PoolCache::origin_mask;
  detail::PoolCache::SizeClass& own = cache.classes[size_class];
  if (own.origin != origin || !is_open(*cache.slot)) return false;
  if (own.count == own.limit) {
    CacheEntry& entry = *cache.entry;
    if (keeps_too_much(core, entry)) shed_idle_slabs(core, cache);
    if (own.origin != origin) return false;
    entry.idle_bytes += shapes[size_class].block_size;
    if (own.limit < detail::PoolCache::depth) {
      ++own.limit;
    } else {
      ++entry.overflowed[size_class];
    }
  }
  return cache.push(size_class, raw) || cache.free_in_slab(raw);
}

// The exchange orders the free before the loads in PendingSet::add() and EventCount::notify(). A
// death after it is mended when the member is reclaimed.
void clear_word(StateWord& word) noexcept { word.exchange(free_state.bits()); }

void free_block(Core& core, RawBlock raw) noexcept {
  const Metadata& metadata = core.metadata();
  const std::optional<Span> span = metadata.span_around(raw.address - core.base());
  if (span && span->owner == 0 && !span->has_many_blocks()) {
    if (PoolLock lock{core.membership()}; lock.try_acquire()) {
      store_state(*raw.state, free_state);
      return Slabs{lock.spans()}.settle(*span);
    }
  }
  clear_word(*raw.state);
  // Pairs with Slabs::disown(). An owner finds the block by itself.
  if (span && metadata.record(span->start).head.load() >> 48 == 0) {
    PendingSet{metadata}.add(PendingSet::Kind::span, span->start);
  }
  EventCount{metadata.header().room_event}.notify();
}

void free_reference(Core& core, RawBlock raw) noexcept {
  if (PoolLock lock{core.membership()}; lock.try_acquire()) {
    store_state(*raw.state, free_state);
    References{lock.spans()}.release_reference(core.reference_of(raw));
    return;
  }
  clear_word(*raw.state);
  PendingSet{core.metadata()}.add(PendingSet::Kind::reference, core.reference_of(raw));
  EventCount{core.metadata().header().room_event}.notify();
}

}  // namespace

bool give_up_slabs(PoolLock& lock, LocalCache* cache) noexcept {
  if (cache == nullptr || cache->entry->owned_bytes == 0) return false;
  Slabs{lock.spans()}.disown_all(cache->owner);
  for (unsigned size_class = 0; size_class < class_count; ++size_class) {
    if (cache->entry->slab_lists[size_class].blocks() != 0) forget_slabs(*cache, size_class);
  }
  return true;
}

void give_up_slabs(PoolLock& lock, LocalCache& cache, unsigned size_class) noexcept {
  for (const OwnedSlab& owned : cache.entry->slab_lists[size_class].slabs()) {
    const std::optional<Span> slab = lock.metadata().span_at(owned.start);
    if (slab && slab->owner == cache.owner) Slabs{lock.spans()}.disown(*slab);
  }
  forget_slabs(cache, size_class);
}

void take_back_all_slabs(PoolLock& lock, LocalCache* cache) noexcept {
  give_up_slabs(lock, cache);
  if (lock.metadata().header().units_owned.get() != 0)
    revoke_slabs(lock, cache != nullptr ? cache->slot : nullptr);
  settle_pending(lock);
}

}  // namespace pinyard::pool

namespace pinyard::detail {

void free_slowly(PoolBase* pool, RawBlock raw, std::uint64_t origin) noexcept {
  pool::Core& core = pool::core_of(*pool);
  if (core.forked()) return;
  pool::LocalCache* const cache = pool::find_cache(core);
  if (cache != nullptr && pool::free_to_own_slab(core, *cache, raw, origin)) return;
  if (origin == pool::Core::reference_origin) {
    pool::free_reference(core, raw);
  } else {
    pool::free_block(core, raw);
  }
  core.count_blocks(cache, -1);
}

}  // namespace pinyard::detail
