#include "pool/recovery/sweep.hpp"

#include "os/membarrier.hpp"
#include "pool/format/pending.hpp"
#include "pool/format/references.hpp"
#include "pool/format/slabs.hpp"
#include "pool/member/thread_slots.hpp"

namespace pinyard::pool {
namespace {

// Pairs with give_up_slot().
bool is_abandoned(const ThreadSlot& slot) noexcept {
  return (slot.holder.load() & slot_abandoned) != 0;
}

bool owns_slabs(const ThreadSlot& slot) noexcept {
  return (slot.holder.load(std::memory_order_relaxed) & slot_owns_slabs) != 0;
}

void settle_entry(PoolLock& lock, PendingSet::Entry entry) noexcept {
  const Metadata& metadata = lock.metadata();
  if (entry.kind == PendingSet::Kind::span) {
    const std::optional<Span> span = metadata.span_at(entry.index);
    if (span && !span->is_free() && span->owner == 0) Slabs{lock.spans()}.settle(*span);
  } else if (entry.kind == PendingSet::Kind::reference) {
    References{lock.spans()}.release_reference(entry.index);
  } else if (ThreadSlot& slot = metadata.all_slots()[entry.index]; is_abandoned(slot)) {
    vacate_slot(lock, slot);
  }
}

// The slab whose block the slot's thread is changing, if any.
Unit slab_in_use(const Metadata& metadata, const ThreadSlot& slot) noexcept {
  if (has_left(slot)) return no_unit;
  const std::size_t offset = slot.busy.load() - slot.extent.load(std::memory_order_relaxed);
  if (offset >= metadata.geometry().capacity()) return no_unit;
  const std::optional<Span> slab = metadata.span_around(offset);
  return slab ? slab->start : no_unit;
}

}  // namespace

bool settle_pending(PoolLock& lock, std::size_t most) noexcept {
  const PendingSet pending{lock.metadata()};
  for (std::size_t settled = 0; settled < most; ++settled) {
    const std::optional<PendingSet::Entry> entry = pending.take();
    if (!entry) return settled != 0;
    settle_entry(lock, *entry);
  }
  return true;
}

void vacate_slot(PoolLock& lock, ThreadSlot& slot) noexcept {
  Slabs{lock.spans()}.disown_all(owner_number(lock.metadata(), slot));
  slot.holder.store(0, std::memory_order_release);  // Pairs with claim_slot().
}

bool revoke_slabs(PoolLock& lock, const ThreadSlot* spared) noexcept {
  const Metadata& metadata = lock.metadata();
  const bool can_fence = os::register_membarrier(os::Barrier::machine);
  bool needs_barrier = false;
  for (ThreadSlot& slot : metadata.slots()) {
    if (&slot == spared || !owns_slabs(slot)) continue;
    if (is_abandoned(slot)) {
      vacate_slot(lock, slot);
    } else if (has_own_fences(slot) || can_fence) {
      close_slot(slot);
      needs_barrier |= !has_own_fences(slot) && slot.closed.load() != slot_revoked;
    }
  }
  const bool fenced = needs_barrier && os::membarrier(os::Barrier::machine);
  bool took_all = true;
  for (ThreadSlot& slot : metadata.slots()) {
    if (&slot == spared || !owns_slabs(slot)) continue;
    if (fenced || has_own_fences(slot) || slot.closed.load() == slot_revoked) {
      slot.closed.store(slot_revoked);
      Slabs{lock.spans()}.disown_all(owner_number(metadata, slot), slab_in_use(metadata, slot));
    }
    took_all = took_all && !owns_slabs(slot);
  }
  return took_all;
}

}  // namespace pinyard::pool
