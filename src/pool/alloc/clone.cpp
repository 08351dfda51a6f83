#include "pool/alloc/clone.hpp"

#include "pool/alloc/dropping.hpp"
#include "pool/alloc/free.hpp"
#include "pool/format/references.hpp"
#include "pool/member/thread_slots.hpp"
#include "pool/recovery/sweep.hpp"

namespace pinyard::pool {
namespace {

Error lost_record() noexcept {
  return Error::literal(Errc::corrupt, "the pool's record of this block was overwritten");
}

Error no_reference_left(PoolLock& lock) noexcept {
  PINYARD_TRY(lock.check_damage());
  return fail(Errc::exhausted, "the pool has its limit of ", lock.metadata().geometry().references,
              " references to cloned blocks; end some of them, or create it larger");
}

// Only the first and the last unit of a span of one block lead to its head, so this may have to go
// back from the offset. A head that is not free is always in the chain.
std::optional<Span> span_containing(const Metadata& metadata, std::size_t offset) noexcept {
  if (offset >= metadata.geometry().capacity()) return std::nullopt;
  if (const std::optional<Span> span = metadata.span_around(offset)) return span;
  const auto unit = static_cast<Unit>(offset >> metadata.geometry().unit_shift);
  for (Unit start = unit; start-- != 0;) {
    const std::optional<Span> span = metadata.span_at(start);
    if (span && !span->is_free()) return unit < span->end() ? span : std::nullopt;
  }
  return std::nullopt;
}

Result<StateWord*> add_reference(Core& core, PoolLock& lock, std::size_t offset,
                                 State state) noexcept {
  for (const bool is_last : {false, true}) {
    if (is_last) reclaim_dead(lock, {}, core.pressure.find_dead(core.membership()));
    const std::optional<Location> block = core.metadata().locate(offset);
    if (!block) return lost_record();
    if (const auto index = References{lock.spans()}.add(*block, state)) {
      return &core.metadata().all_references()[*index].state;
    }
  }
  return no_reference_left(lock);
}

// The lock also orders threads that clone one Block at once.
Result<detail::Allocation> try_clone(Core& core, detail::Allocation& original,
                                     const Deadline* deadline) noexcept {
  PoolLock lock{core.membership()};
  PINYARD_TRY(deadline != nullptr ? lock.acquire_until(*deadline) : lock.acquire());
  settle_pending(lock, 4);
  const std::size_t offset = original.raw.address - core.base();
  const State state =
      load_state(*original.raw.state).passed(State::Status::held, core.membership().id);
  if (original.origin != Core::reference_origin) {
    const Result<StateWord*> first = add_reference(core, lock, offset, state);
    PINYARD_TRY(first);
    original.raw.state = *first;
    original.origin = Core::reference_origin;
  }
  const Result<StateWord*> added = add_reference(core, lock, offset, state);
  PINYARD_TRY(added);
  core.count_blocks(find_cache(core), 1);
  return detail::Allocation{
      &core, {*added, original.raw.address}, original.size, Core::reference_origin};
}

}  // namespace

Result<detail::Allocation> clone(Core& core, detail::Allocation& original,
                                 const Deadline* deadline) noexcept {
  for (;;) {
    Result<detail::Allocation> reference = try_clone(core, original, deadline);
    if (reference || reference.error().code() != Errc::exhausted || !drop_for_reference(core)) {
      return reference;
    }
  }
}

Result<void> retain_for_borrowers(Core& core, Range range) noexcept {
  const Metadata& metadata = core.metadata();
  const std::optional<Handle> handle = Handle::if_any_left(core);
  LocalCache* const cache = handle ? find_cache(core) : nullptr;
  PoolLock lock{core.membership()};
  PINYARD_TRY(lock.acquire());
  reclaim_dead(lock, {}, {});  // what earlier calls retained

  const std::optional<Span> first = span_containing(metadata, range.begin);
  for (Unit unit = first ? first->start : 0; metadata.geometry().bytes(unit) < range.end;) {
    const std::optional<Span> span = metadata.span_at(unit);
    if (!span) return lost_record();
    unit = span->end();
    if (span->is_free() || metadata.geometry().bytes(unit) <= range.begin ||
        metadata.record(span->start).retains.get() != 0) {
      continue;
    }
    if (!References{lock.spans()}.retain(*span)) return no_reference_left(lock);
    // The slab's thread must not hand the block out again. That is freed after this call, so no
    // barrier is needed.
    if (cache != nullptr && span->owner == cache->owner && is_open(*cache->slot)) {
      give_up_slabs(lock, *cache, span->size_class());
    } else if (span->owner != 0) {
      close_slot(metadata.all_slots()[span->owner - 1U]);
    }
  }
  return {};
}

Result<void> make_exclusive(Core& core, detail::Allocation& reference) noexcept {
  PoolLock lock{core.membership()};
  PINYARD_TRY(lock.acquire());
  const std::uint32_t index = core.reference_of(reference.raw);
  const std::optional<Location> block =
      target_of(core.metadata(), core.metadata().all_references()[index]);
  if (!block) return lost_record();
  const auto others = [&] { return load_state(*block->state).tag() - 1; };
  if (others() != 0) reclaim_dead(lock, {});
  if (others() != 0) {
    return fail(Errc::busy, "the block cannot be resized while it has clones; it has ", others());
  }
  References{lock.spans()}.dissolve(index, *block);
  reference.raw.state = block->state;
  reference.origin = Core::uncached_origin;
  return {};
}

}  // namespace pinyard::pool
