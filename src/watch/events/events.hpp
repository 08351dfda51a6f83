// The event path: everything that a hook, a signal handler or the userfaultfd reader may touch.
// Reporting a loss never allocates, takes no lock and waits for nobody.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>

#include <pinyard/detail/gate.hpp>

#include "base/range.hpp"
#include "watch/events/libc_mappings.hpp"
#include "watch/events/range_set.hpp"

namespace pinyard::watch {

struct Loss {
  Range pages;                // whole pages, and at least one
  bool still_mapped = false;  // as after MADV_DONTNEED: the mapping is the same, and still watched
  bool unannounced = false;   // the kernel told of an unmap that no hook was making at that moment
};

// Any number of producers, none of which ever waits, and one consumer at a time. Nothing is
// dropped: what does not fit is folded into one range that spans it all.
class LossQueue {
 public:
  static constexpr std::size_t capacity = 8192;

  // Returns how many losses are waiting.
  std::size_t push(Loss loss) noexcept;

  // Visits every loss whose push() has returned, even behind a producer that is still busy.
  template <class Visitor>
  void drain(Visitor visit) noexcept {
    const std::uint64_t tail = tail_.load();
    for (std::uint64_t position = head_.load(); position != tail; ++position) {
      if (const auto loss = take(position)) visit(*loss);
    }
    recycle(tail);
    if (const auto loss = take_overflow()) visit(*loss);
  }

 private:
  struct Slot {
    std::atomic<std::uintptr_t> begin;
    std::atomic<std::uintptr_t> state;  // unwritten, taken, or the loss's end and flags
  };

  [[nodiscard]] bool repeats_last(Loss loss, std::uint64_t tail) const noexcept;
  void overflow(Range pages) noexcept;
  std::optional<Loss> take(std::uint64_t position) noexcept;
  std::optional<Loss> take_overflow() noexcept;
  void recycle(std::uint64_t tail) noexcept;

  std::atomic<std::uint64_t> head_{0};
  std::atomic<std::uint64_t> tail_{0};
  std::atomic<std::uint64_t> overflow_{0};  // first granule and end granule, 32 bits each
  std::array<Slot, capacity> slots_{};
};

// The bits of the gate word. Each of them shuts the gate.
namespace shut {
inline constexpr std::uint64_t losses_queued = 1U << 1;
inline constexpr std::uint64_t delivering = 1U << 2;
inline constexpr std::uint64_t no_hooks = 1U << 3;       // so each hit must ask the kernel
inline constexpr std::uint64_t hooks_suspect = 1U << 4;  // somebody has rewritten libc's code
inline constexpr std::uint64_t testing_hooks = 1U << 5;
inline constexpr std::uint64_t doubts_about_hooks = no_hooks | hooks_suspect | testing_hooks;
// The process maps or unmaps cached memory without libc. The kernel frees an address before it
// reports the unmap, and a raw map can take it meanwhile, so from now on each hit asks the kernel.
inline constexpr std::uint64_t raw_calls = 1U << 6;
inline constexpr std::uint64_t hooks_fall_short = doubts_about_hooks | raw_calls;
inline constexpr std::uint64_t one_in_flight = 1U << 8;  // the rest of the word counts those
}  // namespace shut

// Wakes the janitor. After some work it naps rather than sleeps, so that a stream of losses costs
// its producers no system call.
class Wakeup {
 public:
  void wake() noexcept;      // ends a sleep
  void wake_now() noexcept;  // ends a nap too

  // Announce a rest, look for work once more, and only then wait.
  void announce(bool nap) noexcept { state_.store(nap ? napping : sleeping); }
  void wait(bool nap) noexcept;

 private:
  enum : std::uint32_t { awake, napping, sleeping };
  std::atomic<std::uint32_t> state_{awake};
};

class Events {
  struct alignas(cache_line) InFlightSlot {
    std::atomic<std::uint64_t> turn{0};  // odd while it is in use
    std::atomic<std::uintptr_t> begin{0};
    std::atomic<std::uintptr_t> end{0};
  };

 public:
  // Marks a range whose loss may already have happened but is not reported yet. It lasts from
  // before a system call until after the report, and only lookups of that range wait for it.
  class InFlight {
   public:
    InFlight(Events& events, Range range) noexcept;  // an empty range marks nothing
    explicit InFlight(Events& events) noexcept;      // the reader's: all addresses, never refused
    InFlight(const InFlight&) = delete;
    InFlight& operator=(const InFlight&) = delete;
    ~InFlight();

    // False if every slot was taken; the range was then reported in advance instead.
    explicit operator bool() const noexcept { return slot_ != nullptr; }

   private:
    bool claim(InFlightSlot& slot, Range range) noexcept;

    Events& events_;
    InFlightSlot* slot_ = nullptr;
  };

  explicit Events(detail::Gate::Word& gate) noexcept : gate_(gate) {}

  void report(Loss loss) noexcept;

  // Turns shut::hooks_suspect into shut::testing_hooks with no gap, and says whether it was set.
  bool take_suspicion() noexcept;

  // Whether a hook is in the midst of a call that loses some of these pages.
  [[nodiscard]] bool is_announced(Range pages) const noexcept;

  // Waits for the losses over `range` that were in flight at this call, for a second at most.
  [[nodiscard]] bool await_in_flight(Range range) const noexcept;

  // One thread at a time. A loss that arrives meanwhile shuts the gate again.
  template <class Visitor>
  void deliver(Visitor visit) noexcept {
    gate_.fetch_or(shut::delivering);
    gate_.fetch_and(~shut::losses_queued);
    queue_.drain(visit);
    gate_.fetch_and(~shut::delivering);  // pairs with Gate::is_open()
  }

  [[nodiscard]] std::uint64_t gate() const noexcept { return gate_.load(); }
  void set(std::uint64_t bits, bool on) noexcept {
    on ? gate_.fetch_or(bits) : gate_.fetch_and(~bits);
  }

  // Memory whose loss a watcher will report.
  RangeSet& watched() noexcept { return watched_; }
  // The part of it that caches have asked for. It includes every entry that must learn of a loss.
  RangeSet& requested() noexcept { return requested_; }
  // Registered once, uncached and not watched. Only hooks report its loss.
  RangeSet& deferred() noexcept { return deferred_; }
  LibcMappings& libc_mappings() noexcept { return libc_mappings_; }
  Wakeup& wakeup() noexcept { return wakeup_; }

 private:
  detail::Gate::Word& gate_;
  Wakeup wakeup_;
  LibcMappings libc_mappings_;
  std::array<InFlightSlot, 64> in_flight_;  // the first is the reader's
  LossQueue queue_;
  RangeSet watched_;
  RangeSet requested_;
  RangeSet deferred_;
};

}  // namespace pinyard::watch
