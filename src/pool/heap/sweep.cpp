#include "pool/heap/sweep.hpp"

#include <algorithm>
#include <bitset>

#include "pool/channel/ring.hpp"
#include "pool/heap/seats.hpp"

namespace pinyard::pool {
namespace {

using MemberSet = std::bitset<member_limit>;

bool is_free_word(const StateWord& word) noexcept { return load_state(word).is_free(); }

MemberSet find_dead(const Membership& self) noexcept {
  MemberSet dead;
  const std::span<Member> members = self.books.members();
  for (MemberId id = 1; id < members.size(); ++id) {
    // A member that leaves in good order vacates its place first: read that again afterwards.
    const Serial serial = members[id].serial.get();
    dead[id] = serial != 0 && !self.is_alive(serial) && members[id].serial.get() == serial;
  }
  return dead;
}

// What becomes of a block whose member is dead. A receiver or a taker may get there first.
State fate(const Books& books, State state, std::size_t offset, ReclaimOptions options) noexcept {
  switch (state.custody()) {
    case State::Custody::given:
      return options.tickets ? free_state
                             : state.passed(State::Custody::given, nobody, state.mark());
    case State::Custody::queued: return Ring::committed(books, state, offset) ? state : free_state;
    default: return free_state;
  }
}

std::size_t free_blocks_of(const MemberSet& dead, const Books& books, const Span& span,
                           ReclaimOptions options) noexcept {
  const std::size_t room = books.room(span);
  std::size_t offset = books.offset(span);
  std::size_t freed = 0;
  for (StateWord& word : books.words(span)) {
    const State state = load_state(word);
    if (!state.is_free() && dead[state.member()]) {
      const State next = fate(books, state, offset, options);
      if (next != state && replace_state(word, state, next) && next.is_free()) {
        freed += state.size(room);
      }
    }
    offset += room;
  }
  return freed;
}

// The place is vacated last, so that a death in here leaves the member dead for the next to find.
void vacate(const Books& books, MemberId id) noexcept {
  for (Seat& seat : books.seats()) {
    std::uint32_t holder = seat.holder.load(std::memory_order_relaxed);
    if (holder % member_limit == id) {
      seat.holder.compare_exchange_strong(holder, holder | seat_abandoned);
    }
  }
  for (Channel& channel : books.channels()) {
    channel.senders[id / 64].fetch_and(~(std::uint64_t{1} << id % 64));
  }
  Member& member = books.members()[id];
  for (Field<std::uint64_t>& zones : member.pinned_zones) {
    zones.set(0);
  }
  member.serial.set(0);
}

// Returns where the next span starts.
Unit sweep_unowned(const Books& books, Spans& spans, const Span& span) noexcept {
  if (all_free(books, span)) {
    return spans.release(span).end();
  }
  if (span.owner != 0) {
    spans.set_owner(span, 0);
  }
  if (span.blocks() > 1 && std::ranges::any_of(books.words(span), is_free_word)) {
    spans.push_spare(span);
  }
  return span.end();
}

}  // namespace

bool all_free(const Books& books, const Span& span) noexcept {
  return std::ranges::all_of(books.words(span), is_free_word);
}

std::size_t bury_dead(PoolLock& lock, ReclaimOptions options) noexcept {
  const Books& books = lock.books();
  MemberSet dead = find_dead(lock.membership());
  dead[nobody] = options.tickets;
  if (dead.none()) {
    return 0;
  }
  std::size_t freed = 0;
  if (!books.for_each_span(
          [&](const Span& span) { freed += free_blocks_of(dead, books, span, options); })) {
    lock.spans().note_damage();
    return freed;
  }
  for (MemberId id = 1; id < books.members().size(); ++id) {
    if (dead[id]) {
      vacate(books, id);
    }
  }
  return freed;
}

bool seize_seats(PoolLock& lock, const Seat* spared) noexcept {
  const std::span<Seat> seats = lock.books().seats();
  const auto is_wanted = [spared](const Seat& seat) {
    const std::uint32_t holder = seat.holder.load(std::memory_order_relaxed);
    return &seat != spared && (holder & (seat_owns_slabs | seat_abandoned)) == seat_owns_slabs &&
           seat.closed.load(std::memory_order_relaxed) != seat_seized;
  };
  bool any = false;
  for (Seat& seat : seats) {
    if (is_wanted(seat) && (has_own_fences(seat) || can_fence_others())) {
      close_seat(seat);
      any = true;
    }
  }
  if (!any) {
    return false;
  }
  const bool fenced = fence_others();
  for (Seat& seat : seats) {
    if (is_wanted(seat) && (fenced || has_own_fences(seat)) &&
        leaves_within(seat, std::chrono::milliseconds{5})) {
      seat.closed.store(seat_seized, std::memory_order_relaxed);
    }
  }
  return true;
}

void sweep(PoolLock& lock) noexcept {
  const Books& books = lock.books();
  const std::span<Seat> seats = books.seats();
  std::bitset<seat_limit> abandoned;
  std::bitset<seat_limit + 1> unowned{1};
  for (std::size_t index = 0; index < seats.size(); ++index) {
    // Pairs with the release in give_up_seat().
    abandoned[index] = (seats[index].holder.load(std::memory_order_acquire) & seat_abandoned) != 0;
    unowned[index + 1] =
        abandoned[index] || seats[index].closed.load(std::memory_order_relaxed) == seat_seized;
  }

  Spans& spans = lock.spans();
  spans.forget_spares();
  for (Unit unit = 0; unit < books.geometry().units;) {
    const std::optional<Span> span = books.span_at(unit);
    if (!span) {
      spans.note_damage();
      return;
    }
    const bool kept = span->is_free() || !unowned[span->owner];
    unit = kept ? span->end() : sweep_unowned(books, spans, *span);
  }

  for (std::size_t index = 0; index < seats.size(); ++index) {
    if (abandoned[index]) {
      seats[index].holder.store(0, std::memory_order_release);  // Pairs with claim_seat().
    }
  }
  books.header().units_after_sweep.set(books.header().units_in_use.get());
}

}  // namespace pinyard::pool
