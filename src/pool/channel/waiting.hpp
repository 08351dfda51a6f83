// How the ends of a channel wait for a block, or for room.
#pragma once

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>

#include "base/deadline.hpp"
#include "pool/member/event_count.hpp"
#include "settings/pool.hpp"

namespace pinyard::pool {

// An EventCount that wakes one waiter at a time, and tells them on which CPU their waker runs.
class ChannelEvent : public EventCount {
 public:
  static ChannelEvent arrival(Channel& channel) noexcept {
    return {channel.arrival_event, channel.arrival_cpu};
  }
  static ChannelEvent room(Channel& channel) noexcept {
    return {channel.room_event, channel.room_cpu};
  }

  void announce() const noexcept {
    if (has_waiters()) [[unlikely]] {
      waker_cpu_.set(this_cpu());
      notify_one();
    }
  }

  // What notify_one() asks of a waiter that has slept.
  template <class IsDue>
  void wake_next_if(IsDue&& is_due) const noexcept {
    (void)prepare_wait();
    if (is_due()) notify_one();
  }

  [[nodiscard]] bool waker_needs_this_cpu() const noexcept {
    return waker_cpu_.get() == this_cpu();
  }

 private:
  ChannelEvent(Field<std::uint32_t>& word, Field<std::uint32_t>& waker_cpu) noexcept
      : EventCount(word), waker_cpu_(waker_cpu) {}

  static std::uint32_t this_cpu() noexcept {
    return static_cast<std::uint32_t>(::sched_getcpu()) + 1;
  }

  Field<std::uint32_t>& waker_cpu_;
};

// Spins only where that can pay: not while the other side needs this very CPU, and ever more rarely
// while spins end in vain. One that is in vain costs about as much as ten others save, so it takes
// ten to undo it. Threads may share a Spinner; a lost update only shifts the next spin.
class Spinner {
 public:
  // `pauses` lie between two looks. False: time to sleep.
  template <class Ready>
  bool spin_until(const ChannelEvent& event, const Deadline& deadline, int pauses,
                  Ready&& ready) noexcept {
    if (event.waker_needs_this_cpu()) return false;
    if (const unsigned skips = skips_.load(relaxed); skips != 0) {
      skips_.store(skips - 1, relaxed);
      return false;
    }
    const std::chrono::microseconds limit{settings::pool_spin_us.get()};
    const Deadline end{std::min<std::chrono::nanoseconds>(deadline.left(), limit)};
    while (!end.passed()) {
      for (int turn = 0; turn < 64; turn += pauses) {
        for (int pause = 0; pause < pauses; ++pause) os::cpu_relax();
        if (!ready()) continue;
        // A spin that outlasted its end was preempted, perhaps by the very thread it waited for.
        const unsigned penalty = penalty_.load(relaxed);
        if (penalty != 0 && !end.passed()) penalty_.store(penalty * 15 / 16, relaxed);
        return true;
      }
    }
    const unsigned penalty = penalty_.load(relaxed);
    skips_.store(penalty / one_skip, relaxed);
    penalty_.store(std::min(2 * penalty + one_skip, most_skips * one_skip), relaxed);
    return false;
  }

 private:
  static constexpr unsigned most_skips = 255;
  static constexpr unsigned one_skip = 64;  // in a penalty, which shrinks by fractions of one
  static constexpr std::memory_order relaxed = std::memory_order_relaxed;

  std::atomic<unsigned> skips_ = 0;    // waits that go straight to sleep
  std::atomic<unsigned> penalty_ = 0;  // the skips that the next vain spin will cost
};

}  // namespace pinyard::pool
