#include "pool/recovery/sweep.hpp"

#include <algorithm>
#include <bitset>

#include "pool/format/ring.hpp"
#include "pool/member/thread_slots.hpp"

namespace pinyard::pool {
namespace {

using MemberSet = std::bitset<member_limit>;

bool is_free_word(const StateWord& word) noexcept { return load_state(word).is_free(); }

MemberSet find_dead(const Membership& self) noexcept {
  MemberSet dead;
  const std::span<Member> members = self.metadata.members();
  for (MemberId id = 1; id < members.size(); ++id) {
    // A member that leaves in good order vacates its entry first: read that again afterwards.
    const Serial serial = members[id].serial.get();
    dead[id] = serial != 0 && !self.is_alive(serial) && members[id].serial.get() == serial;
  }
  return dead;
}

// What becomes of a block whose member is dead. A receiver or a taker may get there first.
State state_after_death(const Metadata& metadata, State state, std::size_t offset,
                        ReclaimOptions options) noexcept {
  switch (state.status()) {
    case State::Status::given:
      return options.tickets ? free_state : state.passed(State::Status::given, nobody, state.tag());
    case State::Status::queued:
      return Ring::committed(metadata, state, offset) ? state : free_state;
    default: return free_state;
  }
}

std::size_t free_blocks_of(const MemberSet& dead, const Metadata& metadata, const Span& span,
                           ReclaimOptions options) noexcept {
  const std::size_t room = metadata.block_size(span);
  std::size_t offset = metadata.offset(span);
  std::size_t freed = 0;
  for (StateWord& word : metadata.words(span)) {
    const State state = load_state(word);
    if (!state.is_free() && dead[state.member()]) {
      const State next = state_after_death(metadata, state, offset, options);
      if (next != state && replace_state(word, state, next) && next.is_free()) {
        freed += state.size(room);
      }
    }
    offset += room;
  }
  return freed;
}

// The entry is vacated last, so that a death in here leaves the member dead for the next to find.
void vacate(const Metadata& metadata, MemberId id) noexcept {
  for (ThreadSlot& slot : metadata.slots()) {
    std::uint32_t holder = slot.holder.load(std::memory_order_relaxed);
    if (holder % member_limit == id) {
      slot.holder.compare_exchange_strong(holder, holder | slot_abandoned);
    }
  }
  for (Channel& channel : metadata.channels()) {
    channel.senders[id / 64].fetch_and(~(std::uint64_t{1} << id % 64));
  }
  Member& member = metadata.members()[id];
  for (Field<std::uint64_t>& zones : member.pinned_zones) {
    zones.set(0);
  }
  member.serial.set(0);
}

// Returns where the next span starts.
Unit sweep_unowned(const Metadata& metadata, Spans& spans, const Span& span) noexcept {
  if (all_free(metadata, span)) {
    return spans.release(span).end();
  }
  if (span.owner != 0) {
    spans.set_owner(span, 0);
  }
  if (span.blocks() > 1 && std::ranges::any_of(metadata.words(span), is_free_word)) {
    spans.push_partial(span);
  }
  return span.end();
}

}  // namespace

bool all_free(const Metadata& metadata, const Span& span) noexcept {
  return std::ranges::all_of(metadata.words(span), is_free_word);
}

std::size_t reclaim_dead(PoolLock& lock, ReclaimOptions options) noexcept {
  const Metadata& metadata = lock.metadata();
  MemberSet dead = find_dead(lock.membership());
  dead[nobody] = options.tickets;
  if (dead.none()) {
    return 0;
  }
  std::size_t freed = 0;
  if (!metadata.for_each_span(
          [&](const Span& span) { freed += free_blocks_of(dead, metadata, span, options); })) {
    lock.spans().note_damage();
    return freed;
  }
  for (MemberId id = 1; id < metadata.members().size(); ++id) {
    if (dead[id]) {
      vacate(metadata, id);
    }
  }
  return freed;
}

bool revoke_slots(PoolLock& lock, const ThreadSlot* spared) noexcept {
  const std::span<ThreadSlot> slots = lock.metadata().slots();
  const auto is_wanted = [spared](const ThreadSlot& slot) {
    const std::uint32_t holder = slot.holder.load(std::memory_order_relaxed);
    return &slot != spared && (holder & (slot_owns_slabs | slot_abandoned)) == slot_owns_slabs &&
           slot.closed.load(std::memory_order_relaxed) != slot_revoked;
  };
  bool any = false;
  for (ThreadSlot& slot : slots) {
    if (is_wanted(slot) && (has_own_fences(slot) || can_fence_others())) {
      close_slot(slot);
      any = true;
    }
  }
  if (!any) {
    return false;
  }
  const bool fenced = fence_others();
  for (ThreadSlot& slot : slots) {
    if (is_wanted(slot) && (fenced || has_own_fences(slot)) &&
        leaves_within(slot, std::chrono::milliseconds{5})) {
      slot.closed.store(slot_revoked, std::memory_order_relaxed);
    }
  }
  return true;
}

void sweep(PoolLock& lock) noexcept {
  const Metadata& metadata = lock.metadata();
  const std::span<ThreadSlot> slots = metadata.slots();
  std::bitset<slot_limit> abandoned;
  std::bitset<slot_limit + 1> unowned{1};
  for (std::size_t index = 0; index < slots.size(); ++index) {
    // Pairs with the release in give_up_slot().
    abandoned[index] = (slots[index].holder.load(std::memory_order_acquire) & slot_abandoned) != 0;
    unowned[index + 1] =
        abandoned[index] || slots[index].closed.load(std::memory_order_relaxed) == slot_revoked;
  }

  Spans& spans = lock.spans();
  spans.forget_partials();
  for (Unit unit = 0; unit < metadata.geometry().units;) {
    const std::optional<Span> span = metadata.span_at(unit);
    if (!span) {
      spans.note_damage();
      return;
    }
    const bool kept = span->is_free() || !unowned[span->owner];
    unit = kept ? span->end() : sweep_unowned(metadata, spans, *span);
  }

  for (std::size_t index = 0; index < slots.size(); ++index) {
    if (abandoned[index]) {
      slots[index].holder.store(0, std::memory_order_release);  // Pairs with claim_slot().
    }
  }
  metadata.header().units_after_sweep.set(metadata.header().units_in_use.get());
}

}  // namespace pinyard::pool
