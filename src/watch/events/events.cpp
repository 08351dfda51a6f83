#include "watch/events/events.hpp"

#include <algorithm>
#include <span>

#include "os/futex.hpp"
#include "watch/events/kernel.hpp"

namespace pinyard::watch {
namespace {

constexpr std::uintptr_t slot_unwritten = 0;
constexpr std::uintptr_t slot_taken = 2;
constexpr std::uintptr_t still_mapped_flag = 1;
constexpr std::uintptr_t unannounced_flag = 4;
constexpr std::uintptr_t loss_flags = still_mapped_flag | unannounced_flag;

// 32 bits of 64 KiB granules span a 48-bit address space; the last granule stands for the rest.
constexpr int granule_bits = 16;
constexpr std::uint64_t last_granule = UINT32_MAX;

std::uintptr_t slot_state(Loss loss) noexcept {
  return (loss.pages.end & ~loss_flags) | (loss.still_mapped ? still_mapped_flag : 0) |
         (loss.unannounced ? unannounced_flag : 0);
}

}  // namespace

std::size_t LossQueue::push(Loss loss) noexcept {
  for (;;) {
    const std::uint64_t head = head_.load();  // first, so that it cannot pass the tail we see
    std::uint64_t tail = tail_.load();
    if (repeats_last(loss, tail)) return tail - head;
    if (tail - head >= capacity) {
      if (head != head_.load()) continue;
      overflow(loss.pages);
      return capacity;
    }
    if (!tail_.compare_exchange_weak(tail, tail + 1)) continue;

    Slot& slot = slots_[tail % capacity];
    slot.begin.store(loss.pages.begin, std::memory_order_relaxed);
    slot.state.store(slot_state(loss), std::memory_order_release);  // pairs with take()
    return tail + 1 - head;
  }
}

// A loop of malloc and free repeats one loss. A slot that is not yet taken will be delivered after
// this call, so it can stand for both.
bool LossQueue::repeats_last(Loss loss, std::uint64_t tail) const noexcept {
  const Slot& last = slots_[(tail - 1) % capacity];
  return last.state.load() == slot_state(loss) && last.begin.load() == loss.pages.begin &&
         tail_.load() == tail;
}

void LossQueue::overflow(Range pages) noexcept {
  const std::uint64_t first = std::min<std::uint64_t>(pages.begin >> granule_bits, last_granule);
  const std::uint64_t end =
      std::min<std::uint64_t>(((pages.end - 1) >> granule_bits) + 1, last_granule);
  std::uint64_t seen = overflow_.load();
  std::uint64_t widened = 0;
  do {
    const std::uint64_t lowest = seen == 0 ? first : std::min(first, seen >> 32);
    widened = lowest << 32 | std::max(end, seen & last_granule);
  } while (!overflow_.compare_exchange_weak(seen, widened));
}

std::optional<Loss> LossQueue::take(std::uint64_t position) noexcept {
  Slot& slot = slots_[position % capacity];
  const std::uintptr_t state = slot.state.load();
  if (state == slot_unwritten || state == slot_taken) return std::nullopt;
  slot.state.store(slot_taken);
  return Loss{{slot.begin.load(std::memory_order_relaxed), state & ~loss_flags},
              (state & still_mapped_flag) != 0,
              (state & unannounced_flag) != 0};
}

std::optional<Loss> LossQueue::take_overflow() noexcept {
  if (overflow_.load() == 0) return std::nullopt;
  const std::uint64_t packed = overflow_.exchange(0);
  const std::uint64_t end = packed & last_granule;
  return Loss{{(packed >> 32) << granule_bits,
               end == last_granule ? UINTPTR_MAX << granule_bits : end << granule_bits}};
}

// The head stops at a slot whose producer is still busy; that producer shuts the gate afterwards.
void LossQueue::recycle(std::uint64_t tail) noexcept {
  std::uint64_t head = head_.load(std::memory_order_relaxed);
  for (; head != tail; ++head) {
    std::atomic<std::uintptr_t>& state = slots_[head % capacity].state;
    if (state.load(std::memory_order_relaxed) != slot_taken) break;
    state.store(slot_unwritten, std::memory_order_relaxed);
  }
  head_.store(head, std::memory_order_release);  // pairs with the first load in push()
}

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
  // A lookup may still read the slot's previous range. It then precedes our system call, and so
  // need not wait for it.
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

bool Events::is_announced(Range pages) const noexcept {
  return std::ranges::any_of(std::span(in_flight_).subspan(1), [&](const InFlightSlot& slot) {
    return slot.turn.load() % 2 != 0 && pages.overlaps({slot.begin.load(), slot.end.load()});
  });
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
