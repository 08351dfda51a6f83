// What a Sender and a Receiver have in common.
#pragma once

#include <optional>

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
    return ring_.length();
  }

  // Runs `open` with the channel's index, under the pool's lock.
  template <class Open>
  static auto open(detail::PoolBase& base, std::string_view name, Open open) noexcept {
    return guarded([&]() -> decltype(open(core_of(base), 0)) {
      PoolLock lock{core_of(base).membership()};
      PINYARD_TRY(lock.acquire());
      const Result<std::uint32_t> index = find_channel(lock, name);
      PINYARD_TRY(index);
      return open(core_of(base), *index);
    });
  }

 protected:
  ~ChannelEnd() = default;

  // Moves the head past the entry, and gives its message unless another taker was first.
  [[nodiscard]] std::optional<Block> take(Ring::Entry entry) const noexcept {
    if (entry.offset == Ring::no_block) {
      return pass(entry) ? std::optional{Block{}} : std::nullopt;
    }
    if (core().memory == Memory::host && entry.offset < core().metadata().geometry().capacity()) {
      __builtin_prefetch(reinterpret_cast<const void*>(core().base() + entry.offset));
    }
    const std::optional<Location> location = core().metadata().locate(entry.offset);
    const State state = location ? load_for_writing(*location->state) : free_state;
    bool won = location && ring_.is_queued_at(entry.position, state);
    if (won) {
      core().will_hold(*location);
      // From this write on the block is ours, and if we die it is reclaimed, not delivered again.
      won = replace_state(*location->state, state,
                          state.passed(State::Status::held, core().membership().id));
    }
    pass(entry);
    if (!won) return std::nullopt;
    return core().make_block(*location, state);
  }

  // A taker may have died or stopped after it took a block, before it moved the head.
  void pass_taken_entry() const noexcept {
    const std::optional<Ring::Entry> entry = ring_.front();
    if (entry && (channel().has_many_takers.get() != 0 || channel().receiver.get() != 0) &&
        !ring_.still_holds(core().metadata(), *entry)) {
      pass(*entry);
    }
  }

  Interrupts& interrupts() noexcept { return interrupts_; }
  Spinner& spinner() noexcept { return spinner_; }

 private:
  // The sender's core has the line. Asking for it once, to write, saves a round between the two.
  static State load_for_writing(const StateWord& word) noexcept {
#if defined(__x86_64__)
    asm("prefetchw %0" : : "m"(word));
#else
    __builtin_prefetch(&word, 1);
#endif
    return load_state(word);
  }

  bool pass(Ring::Entry entry) const noexcept {  // NOLINT(modernize-use-nodiscard)
    if (!ring_.pass(entry.position)) return false;
    ChannelEvent::room(channel()).announce();
    return true;
  }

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

// In a forked child the state is abandoned.
template <class EndState>
void close_end(EndState*& place, EndState* next = nullptr) noexcept {
  EndState* const state = std::exchange(place, next);
  if (is_usable(state)) delete state;
}

}  // namespace pinyard::pool
