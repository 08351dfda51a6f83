#include <thread>

#include "pool/alloc/dropping.hpp"
#include "pool/channel/channel_end.hpp"
#include "pool/channel/pollers.hpp"
#include "pool/recovery/channels.hpp"

namespace pinyard::detail {

class SenderState final : public pool::ChannelEnd {
 public:
  // Under the pool's lock.
  SenderState(pool::Core& core, std::uint32_t index, const SenderOptions& options)
      : ChannelEnd(core, index),
        depth_(static_cast<std::uint32_t>(std::min<std::size_t>(
            options.depth != 0 ? options.depth : pool::ring_size, pool::Ring::unlimited_depth))),
        drops_(options.when_full == WhenFull::drop_oldest),
        is_inbox_(ring().use().kind() != pool::ChannelUse::Kind::named),
        mark_(core, ring(), channel().senders) {
    if (drops_) dropping_.emplace(core, ring());
    mark_.set();
    (drops_ ? core.ends.has_dropping_sender : core.ends.has_patient_sender) = true;
    (drops_ ? channel().had_dropping_sender : channel().had_patient_sender).set(1);
    if (drops_) channel().has_many_takers.set(1);
    // For linger(): a receiver that left before this sender came is not the first of its messages.
    const bool may_linger = (core.metadata().header().identity.flags & pool::has_name) != 0;
    if (may_linger && !drops_ && !is_inbox_ && !has_receiver()) channel().had_receiver.set(0);
    const std::uint32_t opened = channel().senders_opened.get();
    channel().senders_opened.store(opened != UINT32_MAX ? opened + 1 : pool::most_awaited_senders);
  }

  ~SenderState() {
    if (!mark_.clear()) return;
    if (is_inbox_ && !ring().is_current()) pool::note_vacant(ring());
    pool::ChannelEvent::arrival(channel()).notify_one();
    pool::EventCount{channel().poll_event}.notify();
  }

  // Linked from the last to the first, and unlinked from the first on: see parts.hpp.
  Result<void> send(std::span<Block> parts, std::chrono::nanoseconds wait) noexcept {
    pool::Field<std::uint32_t>& has_parts = core().metadata().channel_header().has_parts;
    if (has_parts.get() == 0) has_parts.store(1);
    const Allocation& last = PoolAccess::allocation(parts.back());
    const std::span<Block> others = parts.first(parts.size() - 1);
    std::size_t first = core().offset_of(last);
    for (auto block = others.rbegin(); block != others.rend(); ++block) {
      const Allocation& part = PoolAccess::allocation(*block);
      pool::store_state(*part.raw.state, pool::load_state(*part.raw.state).as_part_before(first));
      first = core().offset_of(part);
    }
    Result<void> sent = send(last.raw.state, first, wait);
    if (sent) {
      for (Block& block : parts) PoolAccess::allocation(block).pool = nullptr;
      core().count_blocks_with_handle(-std::ssize(parts));
      return sent;
    }
    for (Block& block : others) {
      StateWord& word = *PoolAccess::allocation(block).raw.state;
      pool::store_state(
          word, pool::load_state(word).passed(pool::State::Status::held, core().membership().id));
    }
    return sent;
  }

  // `last` is the state of the message's last block; null is an empty message.
  Result<void> send(StateWord* last, std::size_t first, std::chrono::nanoseconds wait) noexcept {
    if (is_inbox_) look_for_receiver_now_and_then();
    Message message{last, {0, first}};
    const Push outcome = push(message);
    if (outcome != Push::done) [[unlikely]] {
      PINYARD_TRY(push_slowly(message, outcome, wait));
    }
    pool::ChannelEvent::arrival(channel()).announce();
    pipes_.raise(ring());
    note_sent(message.entry.position);
    return {};
  }

  Result<void> flush(std::chrono::nanoseconds wait) noexcept {
    const std::uint64_t end = std::max(sent_by_opener_.get(), sent_by_others_.get());
    const pool::EventCount event{channel().flush_event};
    Wait waiting{interrupts(), wait};
    const Deadline& deadline = waiting.deadline();
    for (pool::Backoff backoff;;) {
      pass_taken_entry();
      const bool has_ended = is_inbox_ && !has_receiver();
      if (channel().head.get() >= end) return was_taken(end) ? Result<void>{} : pool::inbox_ended();
      if (has_ended) return pool::inbox_ended();
      if (deadline.passed()) {
        return Error::literal(Errc::timed_out,
                              "what this sender has sent still waits in the channel");
      }
      const std::uint32_t epoch = event.prepare_wait();
      // Pairs with announce_room(). All flushes wake at the lowest end, and the next then sets its
      // own.
      for (std::uint64_t seen = channel().flush_until.load();
           (seen > end || seen <= channel().head.load()) &&
           !channel().flush_until.compare_exchange_weak(seen, end);) {
      }
      if (waiting.interrupted()) {
        return Error::literal(Errc::interrupted, "the wait for a flush was interrupted");
      }
      if (channel().head.load() < end) event.wait(epoch, std::min(backoff.next(), deadline.left()));
    }
  }

  [[nodiscard]] bool is_inbox() const noexcept { return is_inbox_; }

  // An inbox that has none ends here.
  [[nodiscard]] bool has_receiver() const noexcept {
    if (!is_inbox_) return pool::has_live_member(core().membership(), ring().receivers());
    pool::end_inbox_without_receiver(core(), ring());
    return ring().use().is_open() && ring().is_current();
  }

 private:
  using Push = pool::Ring::Push;

  struct Message {
    StateWord* last;
    pool::Ring::Entry entry;
  };

  // The wait of one call. It takes a pending interrupt only once it is about to sleep.
  class Wait {
   public:
    Wait(pool::Interrupts& interrupts, std::chrono::nanoseconds longest) noexcept
        : interrupts_(interrupts), deadline_(longest) {}

    [[nodiscard]] const Deadline& deadline() const noexcept { return deadline_; }
    [[nodiscard, gnu::noinline]] bool interrupted() noexcept {
      if (!begun_) begun_.emplace(interrupts_);
      return begun_->interrupted();
    }

   private:
    pool::Interrupts& interrupts_;
    Deadline deadline_;
    std::optional<pool::Interrupts::Wait> begun_;
  };

  static Error interrupted() noexcept {
    return Error::literal(Errc::interrupted, "the wait for room in the channel was interrupted");
  }

  [[nodiscard]] Push push(Message& message) const noexcept {
    return ring().push(message.last, message.entry, depth_);
  }

  // The thread that opened the Sender needs no compare-and-swap.
  void note_sent(std::uint64_t position) noexcept {
    if (std::this_thread::get_id() == opener_) return sent_by_opener_.set(position + 1);
    pool::raise_high_water(sent_by_others_, position + 1);
  }

  // The head has passed `end`. In a pool with no other channel left, a later use of this one may
  // have discarded messages too, and then it is no longer known whether this use did.
  [[nodiscard]] bool was_taken(std::uint64_t end) const noexcept {
    const std::uint64_t generation = channel().discarded_generation.get();
    const std::uint64_t own = ring().use().generation();
    return !is_inbox_ || end == 0 || generation < own ||
           (generation == own && channel().discarded_from.get() >= end);
  }

  [[gnu::noinline]] void look_for_receiver_now_and_then() noexcept {
    if (pool::has_member(ring().receivers(), core().membership().id)) return;
    const Deadline::Clock::time_point now = Deadline::Clock::now();
    if (now < next_probe_.load(std::memory_order_relaxed)) return;
    next_probe_.store(now + pool::probe_interval(core().metadata()), std::memory_order_relaxed);
    pool::end_inbox_without_receiver(core(), ring());
  }

  [[gnu::noinline]] Result<void> push_slowly(Message& message, Push outcome,
                                             std::chrono::nanoseconds wait) noexcept {
    Wait waiting{interrupts(), wait};
    Result<Push> result = outcome;
    if (drops_) {
      result = push_over_oldest(message, waiting);
    } else if (wait.count() > 0) {
      result = push_within(message, outcome, waiting);
    } else {
      pass_taken_entry();
      result = push_or_save(message, waiting);
    }
    PINYARD_TRY(result);
    if (*result == Push::done) return {};
    if (is_inbox_ && !ring().is_current()) return pool::inbox_ended();
    if (*result == Push::full) {
      return fail(Errc::timed_out, "the channel is full: ", depth_, " messages wait in it");
    }
    if (*result == Push::needs_segment) {
      return fail(Errc::timed_out, "the pool has no room for a longer backlog: beyond ",
                  pool::ring_size, " each, its channels hold ",
                  core().metadata().geometry().segments * pool::ring_size,
                  " messages; receive some, or create it larger");
    }
    return Error::literal(Errc::corrupt, "the channel's queue was overwritten");
  }

  // A stopped member may have the lock, and an interrupt does not wake those who wait for that.
  static Result<void> acquire(pool::PoolLock& lock, Wait& waiting) noexcept {
    constexpr std::chrono::nanoseconds step = std::chrono::milliseconds{50};
    for (;;) {
      Result<void> locked = lock.acquire_until(Deadline{std::min(waiting.deadline().left(), step)});
      if (locked || waiting.deadline().passed()) return locked;
      if (waiting.interrupted()) return interrupted();
    }
  }

  // Push::needs_segment: none is free. Only this part of a send takes the pool's lock.
  Result<Push> push_or_save(Message& message, Wait& waiting) const noexcept {
    for (;;) {
      const std::uint64_t unsaved = ring().first_unsaved();
      const Push outcome = push(message);
      if (outcome != Push::needs_segment) return outcome;
      pool::PoolLock lock{core().membership()};
      PINYARD_TRY(acquire(lock, waiting));
      if (!ring().make_room()) {
        pool::reclaim_dead(lock, {}, core().pressure.find_dead(core().membership()));
        if (!ring().make_room()) return outcome;
      }
      if (ring().first_unsaved() == unsaved) return Push::damaged;  // The hints alone call it full.
    }
  }

  // A death in here leaves the oldest message queued, or ours and so to be reclaimed.
  Result<Push> push_over_oldest(Message& message, Wait& waiting) const noexcept {
    for (;;) {
      const std::uint64_t head = channel().head.get();
      Result<Push> outcome = push_or_save(message, waiting);
      if (!outcome || (*outcome != Push::full && *outcome != Push::needs_segment)) return outcome;
      const std::optional<std::size_t> oldest = ring().sent_at(head);
      const bool is_full =
          ring()
              .sent_at(head + (*outcome == Push::full ? depth_ : pool::ring_size) - 1)
              .has_value();
      if (!ring().is_current()) return Push::ended;
      if (oldest && is_full) {
        pool::drop_message(core(), ring(), {head, *oldest});
        announce_room(head + 1);
      } else if (channel().head.get() == head) {
        return Push::damaged;  // The hints call it full, and the cells do not.
      }
    }
  }

  Result<Push> push_within(Message& message, Push first, Wait& waiting) noexcept {
    const Deadline& deadline = waiting.deadline();
    Push outcome = first;
    const auto try_again = [&]() -> Result<void> {
      const Result<Push> pushed = push_or_save(message, waiting);
      PINYARD_TRY(pushed);
      outcome = *pushed;
      return {};
    };
    const auto must_wait = [&] {
      return (outcome == Push::full || outcome == Push::needs_segment) && ring().is_current();
    };
    if (first != Push::full) PINYARD_TRY(try_again());
    if (!must_wait()) return outcome;
    const auto event = pool::ChannelEvent::room(channel());
    // Nothing announces a free segment.
    const auto has_room = [&] { return outcome == Push::full && ring().has_room(depth_); };
    bool has_slept = false;
    const AtScopeEnd wake_next{[&] {
      if (has_slept) event.wake_next_if([this] { return ring().has_room(deepest_waiter()); });
    }};
    std::optional<std::uint64_t> passed_on_at;
    for (pool::Backoff backoff; !waiting.interrupted();) {
      if (!spinner().spin_until(event, deadline, 32, has_room)) {
        pass_taken_entry();
        if (has_slept) wake_a_deeper_sender(event, passed_on_at);
        pool::raise_high_water(channel().deepest_waiter, depth_);
        const std::uint32_t epoch = event.prepare_wait();
        if (waiting.interrupted()) break;
        if (!has_room() && ring().is_current()) {
          event.wait(epoch, std::min(backoff.next(), deadline.left()));
          has_slept = true;
          if (is_inbox_) look_for_receiver_now_and_then();
        }
      }
      PINYARD_TRY(try_again());
      if (!must_wait() || deadline.passed()) return outcome;
    }
    return interrupted();
  }

  [[nodiscard]] std::uint32_t deepest_waiter() const noexcept {
    return std::clamp<std::uint32_t>(channel().deepest_waiter.get(), depth_,
                                     pool::Ring::unlimited_depth);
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

  std::uint32_t depth_;
  bool drops_;
  bool is_inbox_;
  pool::EndMark mark_;
  std::optional<pool::DroppingChannel> dropping_;
  std::thread::id opener_ = std::this_thread::get_id();
  pool::Field<std::uint64_t> sent_by_opener_{};  // each the position after the last message
  pool::Field<std::uint64_t> sent_by_others_{};
  std::atomic<Deadline::Clock::time_point> next_probe_ = Deadline::Clock::time_point{};
  pool::PollerPipes pipes_;
};

}  // namespace pinyard::detail

namespace pinyard {

Result<Sender> Pool::sender(std::string_view channel, SenderOptions options) noexcept {
  PINYARD_TRY(pool::check_usable(core_, "Pool"));
  PINYARD_TRY(pool::check_channel_name(channel));
  if (options.when_full != WhenFull::wait && options.when_full != WhenFull::drop_oldest) {
    return fail(Errc::invalid, "when_full is wait or drop_oldest, not ",
                static_cast<int>(options.when_full));
  }
  return guarded([&]() -> Result<Sender> {
    pool::Core& core = pool::core_of(*core_);
    Sender sender;
    {
      pool::PoolLock lock{core.membership()};
      PINYARD_TRY(lock.acquire());
      const Result<std::uint32_t> index = pool::find_channel(lock, channel);
      PINYARD_TRY(index);
      sender.state_ = new detail::SenderState{core, *index, options};
    }
    if (sender.state_->is_inbox() && !sender.has_receiver()) return pool::inbox_ended();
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
  PINYARD_TRY(state_->send(allocation.raw.state, state_->core().offset_of(allocation), wait));
  allocation.pool = nullptr;
  state_->core().count_blocks_with_handle(-1);
  return {};
}

Result<void> Sender::send(std::span<Block> parts, std::chrono::nanoseconds wait) noexcept {
  if (parts.empty()) return send_empty(wait);
  if (!pool::is_usable(state_)) return pool::unusable_end(state_, "Sender");
  PINYARD_TRY(pool::check_part_count(parts.size()));
  for (Block& part : parts) {
    if (detail::PoolAccess::allocation(part).pool == &state_->core()) continue;
    return fail(Errc::invalid, "part ", &part - parts.data(),
                part ? " came from another Pool than the Sender" : " is an empty Block");
  }
  return parts.size() == 1 ? send(parts[0], wait) : state_->send(parts, wait);
}

Result<void> Sender::flush(std::chrono::nanoseconds wait) noexcept {
  if (!pool::is_usable(state_)) return pool::unusable_end(state_, "Sender");
  return state_->flush(wait);
}

Result<void> Sender::send_empty(std::chrono::nanoseconds wait) noexcept {
  if (!pool::is_usable(state_)) return pool::unusable_end(state_, "Sender");
  return state_->send(nullptr, pool::Ring::no_block, wait);
}

bool Sender::has_receiver() const noexcept {
  return pool::is_usable(state_) && state_->has_receiver();
}

std::size_t Sender::backlog() const noexcept {
  return pool::is_usable(state_) ? state_->backlog() : 0;
}

std::uint64_t Sender::dropped() const noexcept {
  return pool::is_usable(state_) ? state_->dropped() : 0;
}

void Sender::interrupt() noexcept {
  if (!pool::is_usable(state_)) return;
  state_->interrupt(pool::ChannelEvent::room(state_->channel()));
  pool::EventCount{state_->channel().flush_event}.wake_all();
}

}  // namespace pinyard
