#include "pool/alloc/core.hpp"
#include "pool/channel/channel.hpp"

namespace pinyard::inline v1::detail {

// A member's bit in the channel is set while it has any of these.
class SenderState {
 public:
  // Under the pool's lock.
  SenderState(pool::Core& core, std::uint32_t index)
      : handle_(core), ring_(core.metadata(), index), index_(index) {
    const Lock lock{core.mutex};
    ++core.open_senders[index];
    own_word().fetch_or(own_bit());
    ring_.channel().had_sender.set(1);
  }
  SenderState(const SenderState&) = delete;
  SenderState& operator=(const SenderState&) = delete;

  ~SenderState() {
    pool::Core& owner = core();
    const Lock lock{owner.mutex};
    if (--owner.open_senders[index_] == 0) {
      own_word().fetch_and(~own_bit());
      pool::EventCount{ring_.channel().arrival_event}.notify();
    }
  }

  [[nodiscard]] pool::Core& core() const noexcept { return handle_.core(); }
  [[nodiscard]] pool::Channel& channel() const noexcept { return ring_.channel(); }

  pool::Ring::Push push(const Allocation& allocation) const noexcept {
    return ring_.push(*allocation.raw.state, core().offset_of(allocation));
  }

  // The receiver looks at the event without a fence, and may miss a waiter; the time-out then ends
  // it.
  [[gnu::cold]] pool::Ring::Push push_within(const Allocation& allocation,
                                             std::chrono::nanoseconds wait) const noexcept {
    const Deadline deadline{wait};
    const pool::EventCount event{channel().room_event};
    for (pool::Backoff backoff; !deadline.passed();) {
      if (!pool::spin_until(deadline, 32, [this] { return ring_.has_room(); })) {
        const std::uint32_t epoch = event.prepare_wait();
        if (!ring_.has_room()) event.wait(epoch, std::min(backoff.next(), deadline.left()));
      }
      if (const auto outcome = push(allocation); outcome != pool::Ring::Push::full) return outcome;
    }
    return pool::Ring::Push::full;
  }

 private:
  [[nodiscard]] pool::Field<std::uint64_t>& own_word() const noexcept {
    return channel().senders[core().membership().id / 64];
  }
  [[nodiscard]] std::uint64_t own_bit() const noexcept {
    return std::uint64_t{1} << core().membership().id % 64;
  }

  pool::Handle handle_;
  pool::Ring ring_;
  std::uint32_t index_;
};

}  // namespace pinyard::inline v1::detail

namespace pinyard::inline v1 {

Result<Sender> Pool::sender(std::string_view channel) noexcept {
  PINYARD_TRY(pool::check_usable(core_, "Pool"));
  PINYARD_TRY(pool::check_channel_name(channel));
  pool::Core& core = pool::core_of(*core_);
  return guarded([&]() -> Result<Sender> {
    pool::PoolLock lock{core.membership()};
    PINYARD_TRY(lock.acquire());
    const Result<std::uint32_t> index = pool::find_channel(lock, channel);
    PINYARD_TRY(index);
    Sender sender;
    sender.state_ = new detail::SenderState{core, *index};
    return sender;
  });
}

Sender& Sender::operator=(Sender&& other) noexcept {
  detail::SenderState* const state = std::exchange(other.state_, nullptr);
  reset();
  state_ = state;
  return *this;
}

void Sender::reset() noexcept {
  detail::SenderState* const state = std::exchange(state_, nullptr);
  if (state != nullptr && !state->core().forked()) delete state;
}

Result<void> Sender::send(Block& block, std::chrono::nanoseconds wait) noexcept {
  pool::Core* const core = state_ != nullptr ? &state_->core() : nullptr;
  if (!pool::is_usable(core)) [[unlikely]] {
    return pool::unusable(core, "Sender");
  }
  detail::Allocation& allocation = detail::PoolAccess::allocation(block);
  if (allocation.pool != core) [[unlikely]] {
    return block ? fail(Errc::invalid, "this block came from another Pool than the Sender")
                 : pool::unusable(nullptr, "Block");
  }
  using Push = pool::Ring::Push;
  Push outcome = state_->push(allocation);
  if (outcome == Push::full) outcome = state_->push_within(allocation, wait);
  if (outcome != Push::done) [[unlikely]] {
    return outcome == Push::full
               ? Error::literal(Errc::timed_out, "the channel is full: 1024 blocks wait in it")
               : Error::literal(Errc::corrupt, "the channel's queue was overwritten");
  }
  allocation.pool = nullptr;
  pool::EventCount{state_->channel().arrival_event}.notify();
  core->count_blocks_with_handle(-1);
  return {};
}

bool Sender::has_receiver() const noexcept {
  return state_ != nullptr && !state_->core().forked() &&
         state_->core().membership().is_alive(state_->channel().receiver.get());
}

}  // namespace pinyard::inline v1
