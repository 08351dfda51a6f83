// The life of a slot: claimed by a thread, closed by anybody, given up by its thread or at its
// member's death, and vacated by a sweep once its slabs have no owner.
#pragma once

#include <chrono>

#include "pool/format/metadata.hpp"

namespace pinyard::pool {

// Takes no lock. Null if none is vacant.
ThreadSlot* claim_slot(const Metadata& metadata, MemberId member) noexcept;

// The thread must not touch the slot afterwards.
void give_up_slot(ThreadSlot& slot) noexcept;

inline bool has_own_fences(const ThreadSlot& slot) noexcept {
  return (slot.holder.load(std::memory_order_relaxed) & slot_fences) != 0;
}

inline bool is_open(const ThreadSlot& slot) noexcept {
  return slot.closed.load(std::memory_order_relaxed) == 0;
}

void close_slot(ThreadSlot& slot) noexcept;

// A barrier on every thread, in any process, that has a slot without fences of its own.
bool can_fence_others() noexcept;
bool fence_others() noexcept;

// After close_slot() and the barrier: true once its thread is outside the fast path for good.
// False if the thread stays in there, as a stopped one may.
bool leaves_within(const ThreadSlot& slot, std::chrono::microseconds timeout) noexcept;

}  // namespace pinyard::pool
