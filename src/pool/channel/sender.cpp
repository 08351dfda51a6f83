#include "pool/channel/channel_end.hpp"
#include "pool/channel/pollers.hpp"

namespace pinyard::detail {

// A member's bit in the channel is set while it has any of these.
class SenderState final : public pool::ChannelEnd {
 public:
  // Under the pool's lock.
  SenderState(pool::Core& core, std::uint32_t index, const SenderOptions& options)
      : ChannelEnd(core, index),
        depth_(static_cast<std::uint32_t>(options.depth != 0 ? options.depth : pool::ring_size)),
        drops_(options.when_full == WhenFull::drop_oldest) {
    const Lock lock{core.ends.mutex};
    ++core.ends.senders[index];
    if (drops_) channel().has_many_takers.set(1);
    own_word().fetch_or(own_bit());
    const std::uint32_t opened = channel().senders_opened.get();
    channel().senders_opened.store(opened != UINT32_MAX ? opened + 1 : pool::most_awaited_senders);
  }

  ~SenderState() {
    pool::Core& owner = core();
    const Lock lock{owner.ends.mutex};
    if (--owner.ends.senders[ring().index()] == 0) {
      own_word().fetch_and(~own_bit());
      pool::ChannelEvent::arrival(channel()).notify_one();
      pool::EventCount{channel().poll_event}.notify();
    }
  }

  // Null is an empty message.
  Result<void> send(Allocation* allocation, std::chrono::nanoseconds wait) noexcept {
    Push outcome = drops_ ? push_over_oldest(allocation) : push(allocation);
    if (outcome == Push::full) [[unlikely]] {
      const Result<Push> waited = push_within(allocation, wait);
      PINYARD_TRY(waited);
      outcome = *waited;
    }
    if (outcome != Push::done) [[unlikely]] {
      return refusal(outcome);
    }
    pool::ChannelEvent::arrival(channel()).announce();
    pipes_.raise(ring());
    if (allocation != nullptr) {
      allocation->pool = nullptr;
      core().count_blocks_with_handle(-1);
    }
    return {};
  }

 private:
  using Push = pool::Ring::Push;

  [[nodiscard]] Push push(const Allocation* allocation) const noexcept {
    if (allocation == nullptr) return ring().push_empty(depth_);
    return ring().push(*allocation->raw.state, core().offset_of(*allocation), depth_);
  }

  [[gnu::cold]] Error refusal(Push outcome) const noexcept {
    if (outcome == Push::damaged) {
      return Error::literal(Errc::corrupt, "the channel's queue was overwritten");
    }
    return fail(Errc::timed_out, "the channel is full: ", depth_, " blocks wait in it");
  }

  // A death in here leaves the oldest block queued, or ours and so to be reclaimed.
  [[gnu::noinline]] Push push_over_oldest(const Allocation* allocation) const noexcept {
    for (;;) {
      const std::uint64_t head = channel().head.get();
      if (const Push outcome = push(allocation); outcome != Push::full) return outcome;
      const std::optional<std::size_t> oldest = ring().sent_at(head);
      if (oldest && ring().sent_at(head + depth_ - 1)) {
        if (take({head, *oldest})) channel().dropped.fetch_add(1);
      } else if (channel().head.get() == head) {
        return Push::damaged;  // The hints call it full, and the cells do not.
      }
    }
  }

  [[gnu::noinline]] Result<Push> push_within(const Allocation* allocation,
                                             std::chrono::nanoseconds wait) noexcept {
    if (wait.count() <= 0) {
      pass_taken_entry();
      return push(allocation);
    }
    const auto event = pool::ChannelEvent::room(channel());
    const auto has_room = [this] { return ring().has_room(depth_); };
    bool has_slept = false;
    const AtScopeEnd wake_next{[&] {
      if (has_slept) event.wake_next_if([this] { return ring().has_room(deepest_waiter()); });
    }};
    pool::Interrupts::Wait waiting{interrupts()};
    const Deadline deadline{wait};
    std::optional<std::uint64_t> passed_on_at;
    for (pool::Backoff backoff; !waiting.interrupted();) {
      if (!spinner().spin_until(event, deadline, 32, has_room)) {
        pass_taken_entry();
        if (has_slept) wake_a_deeper_sender(event, passed_on_at);
        pool::raise_high_water(channel().deepest_waiter, depth_);
        const std::uint32_t epoch = event.prepare_wait();
        if (waiting.interrupted()) break;
        if (!has_room()) {
          event.wait(epoch, std::min(backoff.next(), deadline.left()));
          has_slept = true;
        }
      }
      const Push outcome = push(allocation);
      if (outcome != Push::full || deadline.passed()) return outcome;
    }
    return Error::literal(Errc::interrupted, "the wait for room in the channel was interrupted");
  }

  [[nodiscard]] std::uint32_t deepest_waiter() const noexcept {
    return std::clamp<std::uint32_t>(channel().deepest_waiter.get(), depth_, pool::ring_size);
  }

  // The room that woke us may be enough only for a sender with a larger depth. If the wake-up has
  // gone round and come back, there is none.
  void wake_a_deeper_sender(const pool::ChannelEvent& event,
                            std::optional<std::uint64_t>& passed_on_at) const noexcept {
    if (deepest_waiter() == depth_ || !ring().has_room(deepest_waiter())) return;
    const std::uint64_t head = channel().head.get();
    if (std::exchange(passed_on_at, head) == head) return channel().deepest_waiter.set(depth_);
    event.wake_next_if([] { return true; });
  }

  [[nodiscard]] pool::Field<std::uint64_t>& own_word() const noexcept {
    return channel().senders[core().membership().id / 64];
  }
  [[nodiscard]] std::uint64_t own_bit() const noexcept {
    return std::uint64_t{1} << core().membership().id % 64;
  }

  std::uint32_t depth_;
  bool drops_;
  pool::PollerPipes pipes_;
};

}  // namespace pinyard::detail

namespace pinyard {

Result<Sender> Pool::sender(std::string_view channel, SenderOptions options) noexcept {
  PINYARD_TRY(pool::check_usable(core_, "Pool"));
  PINYARD_TRY(pool::check_channel_name(channel));
  if (options.depth > pool::ring_size) {
    return fail(Errc::invalid, "a sender's depth is at most ", pool::ring_size,
                " blocks, which a channel holds, not ", options.depth);
  }
  if (options.when_full != WhenFull::wait && options.when_full != WhenFull::drop_oldest) {
    return fail(Errc::invalid, "when_full is wait or drop_oldest, not ",
                static_cast<int>(options.when_full));
  }
  return pool::ChannelEnd::open(*core_, channel,
                                [&](pool::Core& core, std::uint32_t index) -> Result<Sender> {
                                  Sender sender;
                                  sender.state_ = new detail::SenderState{core, index, options};
                                  return sender;
                                });
}

Sender& Sender::operator=(Sender&& other) noexcept {
  pool::close_end(state_, std::exchange(other.state_, nullptr));
  return *this;
}

void Sender::reset() noexcept { pool::close_end(state_); }

Result<void> Sender::send(Block& block, std::chrono::nanoseconds wait) noexcept {
  if (!pool::is_usable(state_)) [[unlikely]] {
    return pool::unusable_end(state_, "Sender");
  }
  detail::Allocation& allocation = detail::PoolAccess::allocation(block);
  if (allocation.pool != &state_->core()) [[unlikely]] {
    return fail(Errc::invalid, block ? "this block came from another Pool than the Sender"
                                     : "this Block is empty; send_empty() sends an empty message");
  }
  return state_->send(&allocation, wait);
}

Result<void> Sender::send_empty(std::chrono::nanoseconds wait) noexcept {
  if (!pool::is_usable(state_)) return pool::unusable_end(state_, "Sender");
  return state_->send(nullptr, wait);
}

bool Sender::has_receiver() const noexcept {
  return pool::is_usable(state_) &&
         pool::has_live_receiver(state_->core().membership().file.get(), state_->ring());
}

std::size_t Sender::backlog() const noexcept {
  return pool::is_usable(state_) ? state_->backlog() : 0;
}

std::uint64_t Sender::dropped() const noexcept {
  return pool::is_usable(state_) ? state_->channel().dropped.get() : 0;
}

void Sender::interrupt() noexcept {
  if (pool::is_usable(state_)) state_->interrupt(pool::ChannelEvent::room(state_->channel()));
}

}  // namespace pinyard
