// The life of a thread slot: claimed by a thread, closed by anybody and opened again by its thread,
// abandoned when that ends, and vacated by a holder of the lock once its slabs have no owner.
#pragma once

#include "pool/format/metadata.hpp"

namespace pinyard::pool {

// Takes no lock. Null if none is vacant.
ThreadSlot* claim_slot(const Metadata& metadata, MemberId member, std::uintptr_t extent) noexcept;

// The thread must not touch the slot afterwards.
void give_up_slot(const Metadata& metadata, ThreadSlot& slot) noexcept;

// As spans name it.
inline std::uint16_t owner_number(const Metadata& metadata, const ThreadSlot& slot) noexcept {
  return static_cast<std::uint16_t>(&slot - metadata.all_slots().data() + 1);
}

inline bool has_own_fences(const ThreadSlot& slot) noexcept {
  return (slot.holder.load(std::memory_order_relaxed) & slot_fences) != 0;
}

inline bool is_open(const ThreadSlot& slot) noexcept {
  return slot.closed.load(std::memory_order_relaxed) == 0;
}

void close_slot(ThreadSlot& slot) noexcept;

// After close_slot() and the barrier: true if its thread is outside the fast path, and so for good.
// Spins for a moment. A thread that is stopped or preempted may stay inside.
bool has_left(const ThreadSlot& slot) noexcept;

}  // namespace pinyard::pool
