#include "pool/alloc/allocate.hpp"

#include <algorithm>
#include <bit>

#include "base/failure.hpp"
#include "pool/member/thread_slots.hpp"
#include "pool/recovery/sweep.hpp"

namespace pinyard::pool {
namespace {

using detail::Allocation;

constexpr std::size_t refill_batch = 64;

// Idle spans are swept up whenever the space in use has doubled, and grown by this much besides.
constexpr std::size_t growth_between_sweeps = std::size_t{64} << 20;

// A thread that found no slot looks again after this many allocations.
constexpr unsigned allocations_between_slot_searches = 256;

// One request, and the ways to meet it.
class Request {
 public:
  Request(Core& core, LocalCache* cache, std::size_t size, std::size_t alignment) noexcept
      : core_(core),
        metadata_(core.metadata()),
        cache_(cache),
        size_(size),
        alignment_(alignment),
        state_(State::held(core.membership().id, size, alignment)) {
    // The class of a multiple of the alignment is such a multiple too.
    const std::size_t padded = (size + alignment - 1) & -alignment;
    if (metadata_.geometry().heap == Heap::slab && padded <= detail::largest_class_size &&
        alignment <= std::size_t{1} << slab_unit_shift) {
      size_class_ = detail::size_class_of(padded);
    }
  }

  Result<Allocation> run() noexcept {
    if (from_slab_list()) {
      return allocation_;
    }
    PoolLock lock{core_.membership()};
    if (!lock.try_acquire()) {
      if (from_whole_slab_list()) {
        return allocation_;
      }
      PINYARD_TRY(lock.acquire());
    }
    if (from_pool(lock)) {
      return allocation_;
    }
    PINYARD_TRY(lock.check_damage());
    return refusal(lock);
  }

 private:
  [[nodiscard]] bool has_class() const noexcept { return size_class_ < class_count; }
  [[nodiscard]] bool has_slab_list() const noexcept {
    return has_class() && cache_ != nullptr && is_open(*cache_->slot);
  }
  [[nodiscard]] SlabList& slab_list() const noexcept {
    return cache_->entry->slab_lists[size_class_];
  }

  bool from_slab_list() noexcept {
    if (!has_slab_list()) {
      return false;
    }
    std::uint32_t& count = cache_->counts[size_class_];
    if (count == 0) {
      const std::span<RawBlock> stack{cache_->stacks[size_class_].data(), refill_batch};
      count = static_cast<std::uint32_t>(slab_list().search(shapes[size_class_], stack));
      cache_->balance += count;
    }
    allocation_ = {&core_, {}, size_, cache_->generation | size_class_};
    return cache_->pop(size_class_, state_, allocation_.raw);
  }

  bool from_whole_slab_list() noexcept {
    if (has_slab_list()) {
      slab_list().rewind();
    }
    return from_slab_list();
  }

  // Each step costs more, or disturbs more, than the one before.
  bool from_pool(PoolLock& lock) noexcept {
    if (sweep_is_due()) {
      release_idle_slabs(lock, cache_);
    }
    find_slot(lock);
    if (from_spans(lock) || from_whole_slab_list()) {
      return true;
    }
    reclaim_dead(lock, {});
    release_idle_slabs(lock, cache_);
    if (from_spans(lock)) {
      return true;
    }
    revoke_idle_slabs(lock, cache_);
    return from_spans(lock) || (has_class() && as_exact_span(lock));
  }

  [[nodiscard]] bool sweep_is_due() const noexcept {
    const Header& header = metadata_.header();
    const Geometry& geometry = metadata_.geometry();
    return geometry.bytes(header.units_in_use.get()) >
           2 * geometry.bytes(header.units_after_sweep.get()) + growth_between_sweeps;
  }

  // Then space matters more than speed: a large block gets no rounding, and returns to the free
  // spans as soon as it is freed.
  [[nodiscard]] bool is_nearly_full() const noexcept {
    const Header& header = metadata_.header();
    return std::min(header.units_in_use.get(), header.units_after_sweep.get()) >
           metadata_.geometry().units / 4 * 3;
  }

  void find_slot(PoolLock& lock) noexcept {
    if (!has_class() || cache_ == nullptr || is_open(*cache_->slot)) {
      return;
    }
    unsigned& pause = cache_->entry->slot_search_pause;
    if (pause != 0) {
      --pause;
    } else if (!renew_slot(core_, *cache_)) {
      sweep(lock);
      pause = renew_slot(core_, *cache_) ? 0 : allocations_between_slot_searches;
    }
  }

  bool from_spans(PoolLock& lock) noexcept {
    if (!has_class() || (shapes[size_class_].blocks == 1 && is_nearly_full())) {
      return as_exact_span(lock);
    }
    if (!has_slab_list()) {
      return from_unowned_slab(lock);
    }
    while (!from_slab_list()) {
      if (!guarded([&]() -> Result<void> { return slab_list().reserve_one(), Result<void>{}; })) {
        return from_unowned_slab(lock);
      }
      if (!is_open(*cache_->slot) || !add_slab(lock)) {
        return false;
      }
    }
    return true;
  }

  // If this member dies in here, the slot's flag leads a sweep to the slab.
  bool add_slab(PoolLock& lock) noexcept {
    cache_->slot->holder.fetch_or(slot_owns_slabs, std::memory_order_relaxed);
    Spans& spans = lock.spans();
    std::optional<Span> slab = spans.first_partial(size_class_);
    if (slab) {
      spans.pop_partial(*slab);
      spans.set_owner(*slab, cache_->owner);
    } else {
      slab = carve_slab(spans, cache_->owner);
    }
    if (slab) {
      slab_list().add({raw_block(*slab, 0), slab->start});
    }
    return slab.has_value();
  }

  bool from_unowned_slab(PoolLock& lock) noexcept {
    Spans& spans = lock.spans();
    while (const std::optional<Span> slab = spans.first_partial(size_class_)) {
      if (claim_in(*slab)) {
        return true;
      }
      spans.pop_partial(*slab);
    }
    const std::optional<Span> slab = carve_slab(spans, 0);
    if (slab && slab->blocks() > 1) {
      spans.push_partial(*slab);
    }
    return slab && claim_in_fresh(spans, *slab);
  }

  std::optional<Span> carve_slab(Spans& spans, std::uint16_t owner) const noexcept {
    return spans.carve({shapes[size_class_].units, Span::kind_of(size_class_), owner});
  }

  // A death between the two steps leaves an empty span, for the next sweep.
  bool as_exact_span(PoolLock& lock) noexcept {
    const auto length = static_cast<Unit>(metadata_.geometry().units_for(size_));
    const std::optional<Span> span =
        lock.spans().carve({length, Span::exact, 0, alignment_, core_.base()});
    return span && claim_in_fresh(lock.spans(), *span);
  }

  bool claim_in_fresh(Spans& spans, const Span& span) noexcept {
    if (claim_in(span)) return true;
    spans.note_damage();
    return false;
  }

  // Only a holder of the lock takes blocks from a span that has no owner.
  bool claim_in(const Span& span) noexcept {
    const std::span<StateWord> words = metadata_.words(span);
    for (std::size_t block = 0; block < words.size(); ++block) {
      if (load_state(words[block]).is_free()) {
        store_state(words[block], state_);
        allocation_ = {&core_, raw_block(span, block), size_, Core::uncached_origin(span)};
        core_.count_blocks(cache_, 1);
        return true;
      }
    }
    return false;
  }

  [[nodiscard]] RawBlock raw_block(const Span& span, std::size_t block) const noexcept {
    return {&metadata_.words(span)[block],
            core_.base() + metadata_.offset(span) + block * metadata_.block_size(span)};
  }

  [[nodiscard]] Error refusal(PoolLock& lock) const noexcept {
    const Geometry& geometry = metadata_.geometry();
    return fail(Errc::exhausted, "the pool is full: it has no room for ", Size{size_},
                " aligned to ", Size{alignment_}, "; of its ", Size{geometry.capacity()},
                ", the longest free range is ", Size{geometry.bytes(lock.spans().longest_free())},
                ". Free some blocks, or create it larger");
  }

  Core& core_;
  const Metadata& metadata_;
  LocalCache* cache_;
  std::size_t size_;
  std::size_t alignment_;
  State state_;
  unsigned size_class_ = class_count;
  Allocation allocation_;
};

// A span of one block that no thread owns goes back at once, if that takes no waiting for another
// process. Otherwise a sweep finds it.
bool release_with_span(Core& core, RawBlock raw) noexcept {
  const Metadata& metadata = core.metadata();
  const auto unit =
      static_cast<Unit>((raw.address - core.base()) >> metadata.geometry().unit_shift);
  const std::optional<Span> span = metadata.span_at(unit);
  if (!span || span->owner != 0 || span->blocks() != 1) {
    return false;
  }
  PoolLock lock{core.membership()};
  if (!lock.try_acquire() && (core.is_shared() || !lock.acquire())) {
    return false;
  }
  store_state(*raw.state, free_state);
  lock.spans().release(*span);
  return true;
}

}  // namespace

Result<Allocation> allocate(Core& core, LocalCache* cache, std::size_t size,
                            std::size_t alignment) noexcept {
  const std::size_t capacity = core.metadata().geometry().capacity();
  if (size == 0) {
    return fail(Errc::invalid, "a block of size 0 was asked for; the least is 1 byte");
  }
  if (size > largest_pool) {
    return fail(Errc::invalid, "the size of ", size, " bytes is more than any pool holds (",
                Size{largest_pool}, ")");
  }
  if ((alignment & (alignment - 1)) != 0) {
    return fail(Errc::invalid, "the alignment ", alignment, " is not a power of two");
  }
  if (alignment > std::bit_ceil(capacity)) {
    return fail(Errc::invalid, "the alignment ", Size{alignment},
                " is more than the pool's capacity of ", Size{capacity});
  }
  if (size > capacity) {
    return fail(Errc::exhausted, "the size ", Size{size}, " is more than the pool's capacity of ",
                Size{capacity}, "; create it larger");
  }
  return Request{core, cache, size, std::max(alignment, detail::block_grain)}.run();
}

void release_idle_slabs(PoolLock& lock, LocalCache* cache) noexcept {
  const Metadata& metadata = lock.metadata();
  // Slots are revoked only under the lock, so an open one still owns all of its slab list.
  const unsigned classes = cache != nullptr && is_open(*cache->slot) ? class_count : 0;
  for (unsigned size_class = 0; size_class < classes; ++size_class) {
    cache->drop_stack(size_class);
    cache->entry->slab_lists[size_class].remove_if([&](const OwnedSlab& slab) {
      const Span span{slab.start, shapes[size_class].units, Span::kind_of(size_class)};
      const bool idle = all_free(metadata, span);
      if (idle) {
        lock.spans().release(span);
      }
      return idle;
    });
  }
  sweep(lock);
}

void revoke_idle_slabs(PoolLock& lock, LocalCache* cache) noexcept {
  // A closed slot of this thread's own is revoked like any other.
  const bool spared = cache != nullptr && is_open(*cache->slot);
  if (revoke_slots(lock, spared ? cache->slot : nullptr)) {
    sweep(lock);
  }
}

}  // namespace pinyard::pool

namespace pinyard::inline v1::detail {

Result<Allocation> allocate_slowly(PoolBase* pool, std::size_t size,
                                   std::size_t alignment) noexcept {
  if (!pool::is_usable(pool)) return pool::unusable(pool, "Pool");
  pool::Core& core = pool::core_of(*pool);
  pool::LocalCache* cache = pool::find_cache(core);
  if (cache == nullptr && core.metadata().geometry().heap == Heap::slab) {
    cache = pool::make_cache(core);
  }
  return pool::allocate(core, cache, size, alignment);
}

void free_slowly(PoolBase* pool, RawBlock raw, std::uint64_t origin) noexcept {
  pool::Core& core = pool::core_of(*pool);
  if (core.forked()) {
    return;
  }
  pool::LocalCache* const cache = pool::find_cache(core);
  const std::size_t size_class = origin & 0xff;
  if (cache != nullptr && origin - size_class == cache->generation &&
      cache->push(size_class, raw)) {
    return;
  }
  const bool alone = size_class >= class_count || pool::shapes[size_class].blocks == 1;
  if (!alone || !pool::release_with_span(core, raw)) {
    pool::store_state(*raw.state, pool::free_state);
  }
  core.count_blocks(cache, -1);
}

}  // namespace pinyard::inline v1::detail
