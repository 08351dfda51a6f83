#include "pool/alloc/clone.hpp"

#include "pool/format/references.hpp"
#include "pool/recovery/sweep.hpp"

namespace pinyard::pool {
namespace {

Error lost_record() noexcept {
  return Error::literal(Errc::corrupt, "the pool's record of this block was overwritten");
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
  PINYARD_TRY(lock.check_damage());
  return fail(Errc::exhausted, "the pool has its limit of ", core.metadata().geometry().references,
              " references to cloned blocks; end some of them, or create it larger");
}

}  // namespace

// The lock also orders threads that clone one Block at once.
Result<detail::Allocation> clone(Core& core, detail::Allocation& original) noexcept {
  PoolLock lock{core.membership()};
  PINYARD_TRY(lock.acquire());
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

Result<void> make_exclusive(Core& core, detail::Allocation& reference) noexcept {
  PoolLock lock{core.membership()};
  PINYARD_TRY(lock.acquire());
  const std::uint32_t index = core.reference_of(reference.raw);
  const std::optional<Location> block =
      target_of(core.metadata(), core.metadata().all_references()[index]);
  if (!block) return lost_record();
  const auto others = [&] { return load_state(*block->state).tag() - 1; };
  if (others() != 0) reclaim_dead(lock, {}, core.pressure.find_dead(core.membership()));
  if (others() != 0) {
    return fail(Errc::busy, "the block cannot be resized while it has clones; it has ", others());
  }
  References{lock.spans()}.dissolve(index, *block);
  reference.raw.state = block->state;
  reference.origin = Core::uncached_origin;
  return {};
}

}  // namespace pinyard::pool
