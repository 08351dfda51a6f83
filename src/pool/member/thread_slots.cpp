#include "pool/member/thread_slots.hpp"

#include "os/futex.hpp"
#include "os/membarrier.hpp"
#include "pool/format/pending.hpp"

namespace pinyard::pool {

ThreadSlot* claim_slot(const Metadata& metadata, MemberId member, std::uintptr_t extent) noexcept {
  // Registering is what lets the barriers of other processes reach this one.
  const std::uint32_t holder =
      member | (os::register_membarrier(os::Barrier::machine) ? 0 : slot_fences);
  const std::span<ThreadSlot> slots = metadata.all_slots();
  for (std::uint32_t index = 0; index < slots.size(); ++index) {
    ThreadSlot& slot = slots[index];
    std::uint32_t seen = slot.holder.load(std::memory_order_relaxed);
    if (seen != 0) {
      continue;
    }
    raise_high_water(metadata.header().slots_used, index + 1);
    // Pairs with the release that vacated it.
    if (slot.holder.compare_exchange_strong(seen, holder, std::memory_order_acquire)) {
      slot.busy.store(0, std::memory_order_relaxed);
      slot.closed.store(0, std::memory_order_relaxed);
      slot.extent.store(extent, std::memory_order_relaxed);
      return &slot;
    }
  }
  return nullptr;
}

// Only its thread gives a slot slabs, so one that has none gets none.
void give_up_slot(const Metadata& metadata, ThreadSlot& slot) noexcept {
  if ((slot.holder.load() & slot_owns_slabs) == 0) return slot.holder.store(0);
  slot.holder.fetch_or(slot_abandoned);
  PendingSet{metadata}.add(PendingSet::Kind::slot, owner_number(metadata, slot) - 1U);
}

void close_slot(ThreadSlot& slot) noexcept {
  std::uint32_t open = 0;
  slot.closed.compare_exchange_strong(open, slot_closing);
}

bool has_left(const ThreadSlot& slot) noexcept {
  for (int spin = 0; spin < 32; ++spin) {
    if (slot.busy.load() == 0) return true;  // Pairs with ThreadSlot::leave().
    os::cpu_relax();
  }
  return false;
}

}  // namespace pinyard::pool
