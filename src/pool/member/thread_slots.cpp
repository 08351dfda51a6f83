#include "pool/member/thread_slots.hpp"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <chrono>
#include <thread>

namespace pinyard::pool {
namespace {

bool membarrier(int command) noexcept { return ::syscall(SYS_membarrier, command, 0, 0) == 0; }

}  // namespace

ThreadSlot* claim_slot(const Metadata& metadata, MemberId member) noexcept {
  const std::uint32_t holder = member | (can_fence_others() ? 0 : slot_fences);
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
      return &slot;
    }
  }
  return nullptr;
}

void give_up_slot(ThreadSlot& slot) noexcept {
  const std::uint32_t holder = slot.holder.load(std::memory_order_relaxed);
  const bool owns_slabs = (holder & slot_owns_slabs) != 0;
  slot.holder.store(owns_slabs ? holder | slot_abandoned : 0, std::memory_order_release);
}

void close_slot(ThreadSlot& slot) noexcept {
  std::uint32_t open = 0;
  slot.closed.compare_exchange_strong(open, slot_closing);
}

// Registering is what lets the barriers of other processes reach this one. Repeating it is cheap.
bool can_fence_others() noexcept { return membarrier(MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED); }

bool fence_others() noexcept {
  return can_fence_others() && membarrier(MEMBARRIER_CMD_GLOBAL_EXPEDITED);
}

bool leaves_within(const ThreadSlot& slot, std::chrono::microseconds timeout) noexcept {
  // A thread that was preempted in there needs only its next turn on a CPU.
  constexpr std::chrono::microseconds interval{100};
  for (; timeout.count() > 0; timeout -= interval) {
    if (slot.busy.load() == 0) {  // Pairs with ThreadSlot::leave().
      return true;
    }
    std::this_thread::sleep_for(interval);
  }
  return false;
}

}  // namespace pinyard::pool
