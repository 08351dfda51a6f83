#include <memory>

#include "pool/channel/channel_end.hpp"
#include "pool/channel/end_watch.hpp"
#include "pool/channel/notifier.hpp"

namespace pinyard::detail {

class ReceiverState final : public pool::ChannelEnd {
 public:
  ReceiverState(pool::Core& core, std::uint32_t index, const ReceiverOptions& options) noexcept
      : ChannelEnd(core, index),
        options_(options),
        mark_(core.membership(), ring()),
        end_(core.membership(), ring(), options) {}

  ~ReceiverState() {
    notifier_.reset();
    if (is_exclusive_) channel().receiver.set(0);
  }

  // Under the pool's lock.
  Result<void> open(std::string_view name) noexcept {
    const pool::Membership& self = core().membership();
    if (self.is_alive(channel().receiver.get())) {
      return fail(Errc::busy, "the channel ", Quoted{name}, " has a live receiver already",
                  options_.shared ? ", which is not shared" : "");
    }
    if (!options_.shared && pool::SharedReceiverMark::any(self.file.get(), ring())) {
      return fail(Errc::busy, "the channel ", Quoted{name},
                  " has live shared receivers, so this one must be shared too");
    }
    if (options_.shared) {
      PINYARD_TRY(mark_.set());
      channel().has_many_takers.set(1);
    }
    pass_taken_entry();
    is_exclusive_ = !options_.shared;
    channel().receiver.set(is_exclusive_ ? self.serial : 0);
    return {};
  }

  Result<Block> receive(std::chrono::nanoseconds wait) noexcept {
    std::optional<Result<Block>> answer = try_receive();
    if (!answer) answer = wait.count() > 0 ? await_block(wait) : refusal();
    if (notifier_) notifier_->update(answer->has_value());
    return std::move(*answer);
  }

  Result<int> descriptor() {
    if (!notifier_) {
      auto notifier = std::make_unique<pool::Notifier>(core().membership(), ring(), options_);
      PINYARD_TRY(notifier->open());
      notifier_ = std::move(notifier);
    }
    return notifier_->descriptor();
  }

 private:
  static Error gone() noexcept {
    return Error::literal(Errc::gone, "the channel is empty, and its senders have closed or died");
  }
  static Error interrupted() noexcept {
    return Error::literal(Errc::interrupted, "the wait for a block was interrupted");
  }

  Result<Block> refusal() noexcept {
    if (end_.has_ended(pool::Probe::yes)) return gone();
    return Error::literal(Errc::timed_out, "no block came down the channel in time");
  }

  // Nothing if the channel is empty.
  [[nodiscard]] std::optional<Result<Block>> try_receive() const noexcept {
    while (const std::optional<pool::Ring::Entry> entry = ring().front()) {
      if (std::optional<Block> block = take(*entry)) return std::move(*block);
      if (channel().has_many_takers.get() == 0) {
        return Error::literal(Errc::corrupt,
                              "an entry of the channel was overwritten, and is lost");
      }
    }
    return std::nullopt;
  }

  [[gnu::noinline]] Result<Block> await_block(std::chrono::nanoseconds wait) noexcept {
    if (end_.has_ended(pool::Probe::no)) return gone();
    pool::Interrupts::Wait waiting{interrupts()};
    if (waiting.interrupted()) return interrupted();
    const Deadline deadline{wait};
    const auto event = pool::ChannelEvent::arrival(channel());
    if (spinner().spin_until(event, deadline, 2, [this] { return !ring().empty(); })) {
      if (auto answer = try_receive()) return std::move(*answer);
    }
    Result<Block> answer = sleep_for_block(event, deadline, waiting);
    if (options_.shared) {
      event.wake_next_if([this] { return !ring().empty() || end_.has_ended(pool::Probe::no); });
    }
    return answer;
  }

  Result<Block> sleep_for_block(const pool::ChannelEvent& event, const Deadline& deadline,
                                pool::Interrupts::Wait& waiting) noexcept {
    pool::Backoff backoff;
    // Most sleeps end with a block, so only the later ones are worth a probe for deaths.
    for (pool::Probe probe = pool::Probe::no;; probe = pool::Probe::yes) {
      const std::uint32_t epoch = event.prepare_wait();
      if (auto answer = try_receive()) return std::move(*answer);
      if (end_.has_ended(probe)) return gone();
      if (waiting.interrupted()) return interrupted();
      const std::chrono::nanoseconds left = deadline.left();
      if (left.count() == 0) return refusal();
      event.wait(epoch, std::min(backoff.next(), left));
      if (auto answer = try_receive()) return std::move(*answer);
    }
  }

  ReceiverOptions options_;
  bool is_exclusive_ = false;
  pool::SharedReceiverMark mark_;
  std::unique_ptr<pool::Notifier> notifier_;
  pool::EndWatch end_;
};

}  // namespace pinyard::detail

namespace pinyard {

Result<Receiver> Pool::receiver(std::string_view channel, ReceiverOptions options) noexcept {
  PINYARD_TRY(pool::check_usable(core_, "Pool"));
  PINYARD_TRY(pool::check_channel_name(channel));
  if (options.senders > pool::most_awaited_senders) {
    return fail(Errc::invalid, "a receiver waits for at most ", pool::most_awaited_senders,
                " senders, not ", options.senders, "; keep_open waits for any number");
  }
  return pool::ChannelEnd::open(*core_, channel,
                                [&](pool::Core& core, std::uint32_t index) -> Result<Receiver> {
                                  Receiver receiver;
                                  receiver.state_ = new detail::ReceiverState{core, index, options};
                                  PINYARD_TRY(receiver.state_->open(channel));
                                  return receiver;
                                });
}

Receiver& Receiver::operator=(Receiver&& other) noexcept {
  pool::close_end(state_, std::exchange(other.state_, nullptr));
  return *this;
}

void Receiver::reset() noexcept { pool::close_end(state_); }

Result<Block> Receiver::receive(std::chrono::nanoseconds wait) noexcept {
  if (!pool::is_usable(state_)) [[unlikely]] {
    return pool::unusable_end(state_, "Receiver");
  }
  return state_->receive(wait);
}

Result<int> Receiver::file_descriptor() noexcept {
  if (!pool::is_usable(state_)) return pool::unusable_end(state_, "Receiver");
  return guarded([this] { return state_->descriptor(); });
}

std::size_t Receiver::backlog() const noexcept {
  return pool::is_usable(state_) ? state_->backlog() : 0;
}

std::uint64_t Receiver::dropped() const noexcept {
  return pool::is_usable(state_) ? state_->channel().dropped.get() : 0;
}

void Receiver::interrupt() noexcept {
  if (pool::is_usable(state_)) state_->interrupt(pool::ChannelEvent::arrival(state_->channel()));
}

}  // namespace pinyard
