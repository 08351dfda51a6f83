// What a Sender and a Receiver have in common.
#pragma once

#include <optional>

#include "os/exit.hpp"
#include "pool/alloc/core.hpp"
#include "pool/channel/channel.hpp"
#include "pool/channel/waiting.hpp"
#include "pool/member/interrupts.hpp"

namespace pinyard::pool {

class ChannelEnd {
 public:
  ChannelEnd(Core& core, std::uint32_t index) noexcept
      : handle_(core), ring_(core.metadata(), index) {}
  ChannelEnd(const ChannelEnd&) = delete;
  ChannelEnd& operator=(const ChannelEnd&) = delete;

  [[nodiscard]] Core& core() const noexcept { return handle_.core(); }
  [[nodiscard]] const Ring& ring() const noexcept { return ring_; }
  [[nodiscard]] Channel& channel() const noexcept { return ring_.channel(); }

  // Safe in a signal handler. The channel's other sleepers wake too, and sleep again.
  void interrupt(const ChannelEvent& event) noexcept {
    interrupts_.raise();
    event.wake_all();
  }

  [[nodiscard]] std::size_t backlog() const noexcept {
    pass_taken_entry();
    const std::size_t length = ring_.length();
    return ring_.is_current() ? length : 0;
  }

  [[nodiscard]] std::uint64_t dropped() const noexcept {
    const std::uint64_t count = channel().dropped.get();
    return ring_.is_current() ? count : 0;
  }

 protected:
  ~ChannelEnd() = default;

  // After a try to move the head to this position.
  void announce_room(std::uint64_t head) const noexcept {
    ChannelEvent::room(channel()).announce();
    const EventCount flushed{channel().flush_event};
    if (flushed.has_waiters() && head >= channel().flush_until.load()) [[unlikely]] {
      flushed.notify();
    }
  }

  bool pass(Ring::Entry entry) const noexcept {  // NOLINT(modernize-use-nodiscard)
    if (!ring_.pass(entry.position)) return false;
    announce_room(entry.position + 1);
    return true;
  }

  // A taker may have died or stopped after it took a message, before it moved the head.
  void pass_taken_entry() const noexcept {
    const std::optional<Ring::Entry> entry = ring_.front();
    if (entry && (channel().has_many_takers.get() != 0 || channel().receiver.get() != 0) &&
        !ring_.still_holds(*entry)) {
      pass(*entry);
    }
  }

  Interrupts& interrupts() noexcept { return interrupts_; }
  Spinner& spinner() noexcept { return spinner_; }

 private:
  Handle handle_;
  Ring ring_;
  Interrupts interrupts_;
  Spinner spinner_;
};

// False for the state of an empty owner, and of one that was inherited.
inline bool is_usable(const ChannelEnd* end) noexcept {
  return end != nullptr && !end->core().forked();
}

inline Error unusable_end(const ChannelEnd* end, const char* what) noexcept {
  return unusable(end != nullptr ? &end->core() : nullptr, what);
}

// In a forked child, and on top of a call that a signal has interrupted, the state is abandoned.
template <class EndState>
void close_end(EndState*& place, EndState* next = nullptr) noexcept {
  EndState* const state = std::exchange(place, next);
  if (!is_usable(state) || CriticalSection::is_open()) return;
  if (!os::ExitCheck::in_signal_handler()) delete state;
}

}  // namespace pinyard::pool
