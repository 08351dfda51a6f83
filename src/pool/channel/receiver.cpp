#include <memory>

#include "pool/alloc/allocate.hpp"
#include "pool/channel/channel.hpp"
#include "pool/channel/notifier.hpp"

namespace pinyard::inline v1::detail {

class ReceiverState {
 public:
  // Under the pool's lock, when the channel has no live receiver.
  ReceiverState(pool::Core& core, std::uint32_t index) noexcept
      : handle_(core), ring_(core.metadata(), index), head_(ring_.channel().head.get()) {
    // The last receiver may have died after it took a block, before it moved the head.
    const std::optional<std::size_t> offset = ring_.sent_at(head_);
    if (ring_.channel().receiver.get() != 0 && offset &&
        !ring_.queued_block(core.metadata(), head_, *offset)) {
      advance();
    }
    ring_.channel().receiver.set(core.membership().serial);
  }
  ReceiverState(const ReceiverState&) = delete;
  ReceiverState& operator=(const ReceiverState&) = delete;

  ~ReceiverState() {
    notifier_.reset();
    ring_.channel().receiver.set(0);
  }

  [[nodiscard]] pool::Core& core() const noexcept { return handle_.core(); }

  Result<Block> receive(std::chrono::nanoseconds wait) noexcept {
    const AtScopeEnd update{[this] {
      if (notifier_) notifier_->update();
    }};
    std::optional<std::size_t> offset;
    while (!(offset = ring_.sent_at(head_))) PINYARD_TRY(await_block(wait));

    const std::optional<pool::Location> location =
        ring_.queued_block(core().metadata(), head_, *offset);
    if (!location) [[unlikely]] {
      advance();
      return Error::literal(Errc::corrupt, "an entry of the channel was overwritten, and is lost");
    }
    core().will_hold(*location);
    // From this store on the block is ours, and if we die it is reclaimed, not delivered again.
    const pool::State state = pool::load_state(*location->state);
    pool::store_state(*location->state,
                      state.passed(pool::State::Status::held, core().membership().id));
    advance();
    return core().make_block(*location, *offset, state);
  }

  Result<int> descriptor() {
    if (!notifier_) {
      auto notifier = std::make_unique<pool::Notifier>(core().membership(), ring_);
      PINYARD_TRY(notifier->open());
      notifier_ = std::move(notifier);
    }
    return notifier_->descriptor();
  }

 private:
  void advance() noexcept {
    ring_.channel().head.set(++head_);  // Pairs with Ring::push(): the cell may be filled again.
    pool::EventCount{ring_.channel().room_event}.notify();
  }

  [[gnu::noinline]] Result<void> await_block(std::chrono::nanoseconds wait) const noexcept {
    const auto arrived = [this] { return ring_.sent_at(head_).has_value(); };
    const Deadline deadline{wait};
    if (pool::spin_until(deadline, 2, arrived)) return {};
    const pool::EventCount event{ring_.channel().arrival_event};
    for (pool::Backoff backoff;;) {
      const bool may_wait = !deadline.passed();
      const std::uint32_t epoch = may_wait ? event.prepare_wait() : 0;
      if (pool::has_ended(core().membership(), ring_)) {
        return Error::literal(Errc::gone,
                              "the channel is empty, and its senders have closed or died");
      }
      if (arrived()) return {};
      if (!may_wait)
        return Error::literal(Errc::timed_out, "no block came down the channel in time");
      event.wait(epoch, std::min(backoff.next(), deadline.left()));
      if (arrived()) return {};
    }
  }

  pool::Handle handle_;
  pool::Ring ring_;
  std::uint64_t head_;
  std::unique_ptr<pool::Notifier> notifier_;
};

}  // namespace pinyard::inline v1::detail

namespace pinyard::inline v1 {

Result<Receiver> Pool::receiver(std::string_view channel) noexcept {
  PINYARD_TRY(pool::check_usable(core_, "Pool"));
  PINYARD_TRY(pool::check_channel_name(channel));
  pool::Core& core = pool::core_of(*core_);
  return guarded([&]() -> Result<Receiver> {
    pool::PoolLock lock{core.membership()};
    PINYARD_TRY(lock.acquire());
    const Result<std::uint32_t> index = pool::find_channel(lock, channel);
    PINYARD_TRY(index);
    if (core.membership().is_alive(core.metadata().all_channels()[*index].receiver.get())) {
      return fail(Errc::busy, "the channel ", Quoted{channel}, " has a live receiver already");
    }
    Receiver receiver;
    receiver.state_ = new detail::ReceiverState{core, *index};
    return receiver;
  });
}

Receiver& Receiver::operator=(Receiver&& other) noexcept {
  detail::ReceiverState* const state = std::exchange(other.state_, nullptr);
  reset();
  state_ = state;
  return *this;
}

void Receiver::reset() noexcept {
  detail::ReceiverState* const state = std::exchange(state_, nullptr);
  if (state != nullptr && !state->core().forked()) delete state;
}

Result<Block> Receiver::receive(std::chrono::nanoseconds wait) noexcept {
  const pool::Core* const core = state_ != nullptr ? &state_->core() : nullptr;
  if (!pool::is_usable(core)) [[unlikely]] {
    return pool::unusable(core, "Receiver");
  }
  return state_->receive(wait);
}

Result<int> Receiver::descriptor() noexcept {
  PINYARD_TRY(pool::check_usable(state_ != nullptr ? &state_->core() : nullptr, "Receiver"));
  return guarded([this] { return state_->descriptor(); });
}

}  // namespace pinyard::inline v1
