#include <memory>

#include "pool/channel/channel_end.hpp"
#include "pool/channel/end_watch.hpp"
#include "pool/channel/notifier.hpp"
#include "pool/channel/receiver.hpp"

namespace pinyard::detail {

class ReceiverState final : public pool::ChannelEnd {
 public:
  ReceiverState(pool::Core& core, std::uint32_t index, const ReceiverOptions& options) noexcept
      : ChannelEnd(core, index),
        options_(options),
        mark_(core, ring(), ring().receivers()),
        end_(core.membership(), ring(), options) {}

  ~ReceiverState() {
    notifier_.reset();
    if (is_exclusive_) channel().receiver.set(0);
    if (mark_.clear()) pool::end_inbox_without_receiver(core(), ring());
  }

  // Under the pool's lock. `is_first`: this one has made the inbox.
  Result<void> open(bool is_first) {
    const pool::Membership& self = core().membership();
    const bool joins_inbox = !is_first && ring().use().kind() != pool::ChannelUse::Kind::named;
    if (joins_inbox || !options_.shared) {
      const bool has_others = pool::has_live_member(self, ring().receivers());
      if (joins_inbox && !has_others) return pool::inbox_ended();
      if (has_others && !options_.shared && channel().receiver.get() == 0) {
        return fail(Errc::busy, "the channel ", Quoted{name()},
                    " has live shared receivers, so this one must be shared too");
      }
    }
    if (self.is_alive(channel().receiver.get())) {
      return fail(Errc::busy, "the channel ", Quoted{name()}, " has a live receiver already",
                  options_.shared ? ", which is not shared" : "");
    }
    mark_.set();
    if (joins_inbox && !join_inbox()) return pool::inbox_ended();
    if (options_.shared) channel().has_many_takers.set(1);
    pass_taken_entry();
    is_exclusive_ = !options_.shared;
    channel().receiver.set(is_exclusive_ ? self.serial : 0);
    channel().had_receiver.set(1);
    return {};
  }

  [[nodiscard]] std::string_view name() const noexcept { return name_.view(); }

  Result<Block> receive(std::chrono::nanoseconds wait) noexcept {
    return receive<Block>(wait, [this](Entry entry) { return take_block(entry); });
  }

  Result<std::vector<Block>> receive_parts(std::chrono::nanoseconds wait,
                                           const pool::PrepareParts& prepare) noexcept {
    return receive<std::vector<Block>>(wait,
                                       [&](Entry entry) { return take_parts(entry, prepare); });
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
  using Entry = pool::Ring::Entry;
  using Status = pool::State::Status;

  // Nothing if another taker was first, or the channel is empty.
  template <class Message>
  using Answer = std::optional<Result<Message>>;

  static Error gone() noexcept {
    return Error::literal(Errc::gone, "the channel is empty, and its senders have closed or died");
  }
  static Error interrupted() noexcept {
    return Error::literal(Errc::interrupted, "the wait for a block was interrupted");
  }

  Error refusal() noexcept {
    if (end_.has_ended(pool::Probe::yes)) return gone();
    return Error::literal(Errc::timed_out, "no block came down the channel in time");
  }

  // Pairs with end_inbox_without_receiver().
  [[nodiscard]] bool join_inbox() const noexcept {
    constexpr std::uint64_t openings = (std::uint64_t{1} << pool::ChannelUse::shift) - 1;
    std::uint64_t word = channel().use.load();
    return ring().use().is_open() && pool::ChannelUse{word} == ring().use() &&
           channel().use.compare_exchange_strong(word,
                                                 ring().use().word() | ((word + 1) & openings));
  }

  // The sender's core has the line. Asking for it once, to write, saves a round between the two.
  static pool::State load_for_writing(const StateWord& word) noexcept {
#if defined(__x86_64__)
    asm("prefetchw %0" : : "m"(word));
#else
    __builtin_prefetch(&word, 1);
#endif
    return pool::load_state(word);
  }

  [[nodiscard]] Answer<Block> take_block(Entry entry) const noexcept {
    if (entry.offset == pool::Ring::no_block) {
      return pass(entry) ? Answer<Block>{Block{}} : std::nullopt;
    }
    if (core().memory == Memory::host && entry.offset < core().metadata().geometry().capacity()) {
      __builtin_prefetch(reinterpret_cast<const void*>(core().base() + entry.offset));
    }
    const std::optional<pool::Location> location = core().metadata().locate(entry.offset);
    const pool::State state = location ? load_for_writing(*location->state) : pool::free_state;
    if (state.is_part() && ring().still_holds(entry)) [[unlikely]] {
      return Error::literal(Errc::invalid,
                            "the oldest message has several parts; receive_parts() takes it");
    }
    const pool::CriticalSection until_counted;
    if (location) core().will_hold(*location);
    const bool won = location && ring().seize(entry, {*location, state}, core().membership().id);
    pass(entry);
    if (!won) return std::nullopt;
    return core().make_block(*location, state);
  }

  [[gnu::flatten]] std::optional<pool::MessageBlock> list_parts(Entry entry,
                                                                std::vector<Block>& parts) const {
    const pool::Core& owner = core();
    const std::uintptr_t base = owner.base();
    pool::Unit marked = pool::no_unit;
    return pool::for_each_part(owner.metadata(), entry.offset, [&](const pool::MessageBlock& part) {
      const pool::Location& block = part.location;
      const bool is_clone = block.reference != pool::no_reference;
      if (is_clone || std::exchange(marked, block.span.start) != block.span.start) {
        if (parts.empty() && part.state.is_part()) parts.reserve(expected_parts_);
        owner.will_hold(block);
      }
      PoolAccess::allocation(parts.emplace_back()) = {
          nullptr,
          {block.state, base + block.offset},
          part.size(),
          is_clone ? pool::Core::reference_origin : pool::Core::uncached_origin};
    });
  }

  // All that can fail comes before the commit. Until then the Blocks have no pool, and so are
  // empty.
  Answer<std::vector<Block>> take_parts(Entry entry, const pool::PrepareParts& prepare) noexcept {
    std::vector<Block> parts;
    if (entry.offset == pool::Ring::no_block) {
      return pass(entry) ? Answer<std::vector<Block>>{std::move(parts)} : std::nullopt;
    }
    const pool::CriticalSection until_counted;
    pool::Core& owner = core();
    std::optional<pool::MessageBlock> last;
    const Result<void> listed = catch_bad_alloc([&]() -> Result<void> {
      last = list_parts(entry, parts);
      if (prepare) prepare(parts.size());
      return {};
    });
    if (!listed) return listed.error();
    const pool::MemberId self = owner.membership().id;
    // A state has only the low bits of a position, and listing may have taken any time.
    const bool is_oldest = channel().head.get() <= entry.position;
    const bool won = last && is_oldest && ring().seize(entry, *last, self);
    pass(entry);
    if (!won) return std::nullopt;
    for (Block& part : parts) {
      Allocation& allocation = PoolAccess::allocation(part);
      StateWord& word = *allocation.raw.state;
      pool::store_state(word, pool::load_state(word).passed(Status::held, self));
      allocation.pool = &owner;
    }
    owner.count_blocks_with_handle(std::ssize(parts));
    expected_parts_ = std::max<std::size_t>(parts.size(), 4);
    return parts;
  }

  template <class Message, class Take>
  Result<Message> receive(std::chrono::nanoseconds wait, const Take& take) noexcept {
    Answer<Message> answer = try_receive<Message>(take);
    if (!answer) answer = wait.count() > 0 ? await<Message>(wait, take) : refusal();
    if (notifier_) notifier_->update(answer->has_value());
    return std::move(*answer);
  }

  template <class Message, class Take>
  [[nodiscard]] Answer<Message> try_receive(const Take& take) const noexcept {
    // One return, so that the first answer is made in place: moving it is a tenth of a receive.
    std::optional<Entry> entry = ring().front();
    Answer<Message> answer = entry ? take(*entry) : Answer<Message>{};
    while (entry && !answer) {
      if (channel().has_many_takers.get() == 0) {
        answer =
            Error::literal(Errc::corrupt, "an entry of the channel was overwritten, and is lost");
      } else if (entry = ring().front(); entry) {
        answer = take(*entry);
      }
    }
    return answer;
  }

  template <class Message, class Take>
  [[gnu::noinline]] Result<Message> await(std::chrono::nanoseconds wait,
                                          const Take& take) noexcept {
    if (end_.has_ended(pool::Probe::no)) return gone();
    pool::Interrupts::Wait waiting{interrupts()};
    if (waiting.interrupted()) return interrupted();
    const Deadline deadline{wait};
    const auto event = pool::ChannelEvent::arrival(channel());
    if (spinner().spin_until(event, deadline, 2, [this] { return !ring().empty(); })) {
      if (auto answer = try_receive<Message>(take)) return std::move(*answer);
    }
    const AtScopeEnd wake_next{[&] {
      if (!options_.shared) return;
      event.wake_next_if([this] { return !ring().empty() || end_.has_ended(pool::Probe::no); });
    }};
    pool::Backoff backoff;
    // Most sleeps end with a message, so only the later ones are worth a probe for deaths.
    for (pool::Probe probe = pool::Probe::no;; probe = pool::Probe::yes) {
      const std::uint32_t epoch = event.prepare_wait();
      if (auto answer = try_receive<Message>(take)) return std::move(*answer);
      if (end_.has_ended(probe)) return gone();
      if (waiting.interrupted()) return interrupted();
      const std::chrono::nanoseconds left = deadline.left();
      if (left.count() == 0) return refusal();
      event.wait(epoch, std::min(backoff.next(), left));
      if (auto answer = try_receive<Message>(take)) return std::move(*answer);
    }
  }

  ReceiverOptions options_;
  bool is_exclusive_ = false;
  pool::EndMark mark_;
  std::unique_ptr<pool::Notifier> notifier_;
  std::size_t expected_parts_ = 4;
  pool::ChannelName name_{channel()};
  pool::EndWatch end_;
};

Result<std::vector<Block>> ReceiverAccess::receive_parts(
    Receiver& receiver, std::chrono::nanoseconds wait, const pool::PrepareParts& prepare) noexcept {
  if (!pool::is_usable(receiver.state_)) return pool::unusable_end(receiver.state_, "Receiver");
  return receiver.state_->receive_parts(wait, prepare);
}

// An empty name makes an inbox.
Result<Receiver> ReceiverAccess::open(pool::Core& core, std::string_view name,
                                      const ReceiverOptions& options) {
  if (options.senders > pool::most_awaited_senders) {
    return fail(Errc::invalid, "a receiver waits for at most ", pool::most_awaited_senders,
                " senders, not ", options.senders, "; 0 waits for any number");
  }
  Receiver receiver;  // If it fails, it ends after the lock is let go.
  pool::PoolLock lock{core.membership()};
  PINYARD_TRY(lock.acquire());
  const Result<std::uint32_t> index =
      name.empty() ? pool::make_inbox(lock) : pool::find_channel(lock, name);
  PINYARD_TRY(index);
  receiver.state_ = new ReceiverState{core, *index, options};
  PINYARD_TRY(receiver.state_->open(name.empty()));
  return receiver;
}

}  // namespace pinyard::detail

namespace pinyard {

Result<Receiver> Pool::receiver(std::string_view channel, ReceiverOptions options) noexcept {
  PINYARD_TRY(pool::check_usable(core_, "Pool"));
  PINYARD_TRY(pool::check_channel_name(channel));
  return guarded(
      [&] { return detail::ReceiverAccess::open(pool::core_of(*core_), channel, options); });
}

Result<Receiver> Pool::inbox(ReceiverOptions options) noexcept {
  PINYARD_TRY(pool::check_usable(core_, "Pool"));
  return guarded([&] { return detail::ReceiverAccess::open(pool::core_of(*core_), {}, options); });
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

Result<std::vector<Block>> Receiver::receive_parts(std::chrono::nanoseconds wait) noexcept {
  return detail::ReceiverAccess::receive_parts(*this, wait, {});
}

std::string_view Receiver::name() const noexcept { return state_ != nullptr ? state_->name() : ""; }

Result<int> Receiver::file_descriptor() noexcept {
  if (!pool::is_usable(state_)) return pool::unusable_end(state_, "Receiver");
  return guarded([this] { return state_->descriptor(); });
}

std::size_t Receiver::backlog() const noexcept {
  return pool::is_usable(state_) ? state_->backlog() : 0;
}

std::uint64_t Receiver::dropped() const noexcept {
  return pool::is_usable(state_) ? state_->dropped() : 0;
}

void Receiver::interrupt() noexcept {
  if (pool::is_usable(state_)) state_->interrupt(pool::ChannelEvent::arrival(state_->channel()));
}

}  // namespace pinyard
