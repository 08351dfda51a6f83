// The life of a seat: claimed by a thread, closed by anybody, given up by its thread or at its
// member's death, and vacated by a sweep once its slabs have no owner.
#pragma once

#include <chrono>

#include "pool/books/books.hpp"

namespace pinyard::pool {

// Takes no lock. Null if none is vacant.
Seat* claim_seat(const Books& books, MemberId member) noexcept;

// The thread must not touch the seat afterwards.
void give_up_seat(Seat& seat) noexcept;

inline bool has_own_fences(const Seat& seat) noexcept {
  return (seat.holder.load(std::memory_order_relaxed) & seat_fences) != 0;
}

inline bool is_open(const Seat& seat) noexcept {
  return seat.closed.load(std::memory_order_relaxed) == 0;
}

void close_seat(Seat& seat) noexcept;

// A barrier on every thread, in any process, that has a seat without fences of its own.
bool can_fence_others() noexcept;
bool fence_others() noexcept;

// After close_seat() and the barrier: true once its thread is outside the fast path for good.
// False if the thread stays in there, as a stopped one may.
bool leaves_within(const Seat& seat, std::chrono::microseconds patience) noexcept;

}  // namespace pinyard::pool
