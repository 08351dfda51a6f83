#include "watch/events.hpp"

#include <algorithm>
#include <span>

#include "os/futex.hpp"
#include "watch/kernel.hpp"

namespace pinyard::watch {

// The janitor announces and then looks for work; a producer adds work and then looks here. All of
// that is sequentially consistent, so one of them sees the other.
void Wakeup::wake() noexcept {
  if (state_.load() == sleeping) wake_now();
}

void Wakeup::wake_now() noexcept {
  if (state_.exchange(awake) != awake) os::futex_wake(state_, os::FutexScope::process);
}

void Wakeup::wait(bool nap) noexcept {
  os::futex_wait(state_, nap ? napping : sleeping, os::FutexScope::process,
                 nap ? std::chrono::milliseconds{10} : std::chrono::nanoseconds::max());
}

Events::InFlight::InFlight(Events& events, Range range) noexcept : events_(events) {
  if (range.empty()) return;
  for (InFlightSlot& slot : std::span(events.in_flight_).subspan(1)) {
    if (claim(slot, range)) return;
  }
  events.report({range});
}

Events::InFlight::InFlight(Events& events) noexcept : events_(events) {
  claim(events.in_flight_.front(), {0, UINTPTR_MAX});
}

bool Events::InFlight::claim(InFlightSlot& slot, Range range) noexcept {
  std::uint64_t turn = slot.turn.load(std::memory_order_relaxed);
  if (turn % 2 != 0 || !slot.turn.compare_exchange_strong(turn, turn + 1)) return false;
  // Whoever still sees the slot's last range has come before the system call, or after the report.
  slot.begin.store(range.begin, std::memory_order_release);  // both pair with await_in_flight()
  slot.end.store(range.end, std::memory_order_release);
  events_.gate_.fetch_add(shut::one_in_flight);
  slot_ = &slot;
  return true;
}

Events::InFlight::~InFlight() {
  if (slot_ == nullptr) return;
  events_.gate_.fetch_sub(shut::one_in_flight);
  // Pairs with await_in_flight(): the report is in the queue.
  slot_->turn.store(slot_->turn.load(std::memory_order_relaxed) + 1, std::memory_order_release);
}

void Events::report(Loss loss) noexcept {
  if (loss.pages.empty()) return;
  const std::size_t waiting = queue_.push(loss);
  gate_.fetch_or(shut::losses_queued);
  waiting < LossQueue::capacity / 8 ? wakeup_.wake() : wakeup_.wake_now();
}

bool Events::take_suspicion() noexcept {
  set(shut::testing_hooks, true);
  return (gate_.fetch_and(~shut::hooks_suspect) & shut::hooks_suspect) != 0;
}

bool Events::await_in_flight(Range range) const noexcept {
  if (gate() < shut::one_in_flight) return true;
  return std::ranges::all_of(in_flight_, [&](const InFlightSlot& slot) {
    const std::uint64_t turn = slot.turn.load();
    if (turn % 2 == 0 || !range.overlaps({slot.begin.load(), slot.end.load()})) return true;
    return wait_until([&] { return slot.turn.load() != turn; }, std::chrono::seconds{1});
  });
}

}  // namespace pinyard::watch
