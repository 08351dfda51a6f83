#include "pool/heap/seats.hpp"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <chrono>
#include <thread>

namespace pinyard::pool {
namespace {

bool membarrier(int command) noexcept { return ::syscall(SYS_membarrier, command, 0, 0) == 0; }

}  // namespace

Seat* claim_seat(const Books& books, MemberId member) noexcept {
  const std::uint32_t holder = member | (can_fence_others() ? 0 : seat_fences);
  const std::span<Seat> seats = books.all_seats();
  for (std::uint32_t index = 0; index < seats.size(); ++index) {
    Seat& seat = seats[index];
    std::uint32_t seen = seat.holder.load(std::memory_order_relaxed);
    if (seen != 0) {
      continue;
    }
    raise_mark(books.header().seats_used, index + 1);
    // Pairs with the release that vacated it.
    if (seat.holder.compare_exchange_strong(seen, holder, std::memory_order_acquire)) {
      seat.busy.store(0, std::memory_order_relaxed);
      seat.closed.store(0, std::memory_order_relaxed);
      return &seat;
    }
  }
  return nullptr;
}

void give_up_seat(Seat& seat) noexcept {
  const std::uint32_t holder = seat.holder.load(std::memory_order_relaxed);
  const bool owns_slabs = (holder & seat_owns_slabs) != 0;
  seat.holder.store(owns_slabs ? holder | seat_abandoned : 0, std::memory_order_release);
}

void close_seat(Seat& seat) noexcept {
  std::uint32_t open = 0;
  seat.closed.compare_exchange_strong(open, seat_closing);
}

// Registering is what lets the barriers of other processes reach this one. Repeating it is cheap.
bool can_fence_others() noexcept { return membarrier(MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED); }

bool fence_others() noexcept {
  return can_fence_others() && membarrier(MEMBARRIER_CMD_GLOBAL_EXPEDITED);
}

bool leaves_within(const Seat& seat, std::chrono::microseconds patience) noexcept {
  // A thread that was preempted in there needs only its next turn on a CPU.
  constexpr std::chrono::microseconds nap{100};
  for (; patience.count() > 0; patience -= nap) {
    if (seat.busy.load() == 0) {  // Pairs with Seat::leave().
      return true;
    }
    std::this_thread::sleep_for(nap);
  }
  return false;
}

}  // namespace pinyard::pool
