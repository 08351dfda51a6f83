#include "pool/recovery/reclaim.hpp"

#include <bit>

#include "pool/format/pending.hpp"
#include "pool/format/references.hpp"
#include "pool/format/ring.hpp"
#include "pool/format/slabs.hpp"
#include "pool/member/borrower.hpp"
#include "pool/recovery/channels.hpp"
#include "pool/recovery/late_reads.hpp"
#include "pool/recovery/sweep.hpp"

namespace pinyard::pool {
namespace {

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

class Reclaim {
 public:
  Reclaim(PoolLock& lock, const MemberSet& dead, ReclaimOptions options) noexcept
      : lock_(lock), metadata_(lock.metadata()), dead_(dead), options_(options) {}

  std::size_t run() noexcept {
    const Geometry& geometry = metadata_.geometry();
    std::array<std::uint64_t, most_card_words> cards{};
    if (options_.tickets) cards.fill(~std::uint64_t{0});
    for (MemberId id = nobody; id < metadata_.members().size(); ++id) {
      for (std::size_t word = 0; dead_[id] && word < geometry.card_words; ++word) {
        cards[word] |= metadata_.cards(id)[word].get();
      }
    }
    int marked = 0;
    for (std::size_t word = 0; word <= geometry.unit_cards / 64; ++word)
      marked += std::popcount(cards[word]);

    // The chain skips the records inside long spans, which a search of many cards would touch.
    const bool by_chain = static_cast<std::uint32_t>(marked) > geometry.unit_cards / 8 + 8;
    if (by_chain && !metadata_.for_each_span([this](const Span& span) { visit_span(span); })) {
      lock_.spans().note_damage();
    }
    for (std::uint32_t word = 0; word < geometry.card_words; ++word) {
      for (std::uint64_t bits = cards[word]; bits != 0; bits &= bits - 1) {
        const std::uint32_t card = 64 * word + static_cast<std::uint32_t>(std::countr_zero(bits));
        if (card >= geometry.unit_cards) {
          visit_references(card - geometry.unit_cards);
        } else if (!by_chain) {
          visit_card(card);
        }
      }
    }
    return freed_;
  }

  // False if all that it found is still viewed: those who wait for room must not wake each other.
  bool found_room() const noexcept { return freed_ != 0 || (dead_ & ~kept_).any(); }

  // A member whose blocks are still viewed keeps its entry. It loses its other cards, so that each
  // later attempt is short.
  bool leaves_viewed_blocks(MemberId id) const noexcept {
    if (!kept_[id] && id != nobody) return false;
    for (std::size_t word = 0; word < metadata_.geometry().card_words; ++word) {
      Field<std::uint64_t>& cards = metadata_.cards(id)[word];
      if ((cards.get() & ~kept_cards_[word]) != 0) cards.fetch_and(kept_cards_[word]);
    }
    return true;
  }

 private:
  // A head that is not free is always in the chain.
  void visit_card(std::uint32_t card) noexcept {
    const Geometry& geometry = metadata_.geometry();
    const Unit end = std::min(geometry.units, (card + 1) << geometry.card_shift);
    for (Unit unit = card << geometry.card_shift; unit < end;) {
      const std::optional<Span> span = metadata_.span_at(unit);
      if (span) visit_span(*span);
      unit = span && !span->is_free() ? span->end() : unit + 1;
    }
  }

  void visit_span(const Span& span) noexcept {
    const std::size_t room = metadata_.block_size(span);
    std::size_t offset = metadata_.offset(span);
    for (StateWord& word : metadata_.words(span)) {
      const State state = load_state(word);
      const std::uint32_t card = metadata_.geometry().card_of_unit(span.start);
      if (is_dead(state) && release(word, state, offset, Range::of(offset, room), card))
        freed_ += state.size(room);
      offset += room;
    }
    // This also covers a member that died between freeing a block and saying so.
    if (span.owner == 0 && has_free_block(metadata_, span)) {
      PendingSet{metadata_}.add(PendingSet::Kind::span, span.start);
    }
  }

  void visit_references(std::uint32_t card) noexcept {
    const unsigned shift = metadata_.geometry().reference_card_shift;
    const std::size_t end = std::min(metadata_.references().size(), std::size_t{card + 1} << shift);
    for (std::uint32_t index = card << shift; index < end; ++index) {
      StateWord& word = metadata_.all_references()[index].state;
      if (const State state = load_state(word); is_dead(state)) {
        const Geometry& geometry = metadata_.geometry();
        release(word, state, geometry.offset_of_reference(index), bytes_of_reference(index),
                geometry.card_of_reference(index));
      }
      freed_ += References{lock_.spans()}.release_reference(index);
    }
  }

  Range bytes_of_reference(std::uint32_t index) const noexcept {
    const Reference& reference = metadata_.all_references()[index];
    if (const std::optional<Span> span = retained_by(metadata_, reference)) {
      return Range::of(metadata_.offset(*span), metadata_.geometry().bytes(span->length));
    }
    const std::optional<Location> block = target_of(metadata_, reference);
    return block ? Range::of(block->offset, block->room) : Range{};
  }

  bool is_dead(State state) const noexcept {
    return !state.is_free() && !state.has_references() && !state.is_part() && dead_[state.member()];
  }

  // True if the word is now free. `offset` names it, and `bytes` is what it keeps.
  bool release(StateWord& word, State state, std::size_t offset, Range bytes,
               std::uint32_t card) noexcept {
    const State next = state_after_death(metadata_, state, offset, options_);
    if (!viewed_) viewed_.emplace(lock_.membership());
    if (next.is_free() && viewed_->overlap(bytes)) {
      kept_[state.member()] = true;
      kept_cards_[card / 64] |= std::uint64_t{1} << card % 64;
      return false;
    }
    return next != state && replace_state(word, state, next) && next.is_free();
  }

  PoolLock& lock_;
  const Metadata& metadata_;
  const MemberSet& dead_;
  ReclaimOptions options_;
  std::size_t freed_ = 0;
  std::optional<ViewedRanges> viewed_;
  MemberSet kept_;
  std::array<std::uint64_t, most_card_words> kept_cards_{};
};

// The entry is vacated last, so that a death in here leaves the member dead for the next to find.
void vacate_member(PoolLock& lock, MemberId id, bool keeps_entry) noexcept {
  const Metadata& metadata = lock.metadata();
  for (ThreadSlot& slot : metadata.slots()) {
    if (slot.holder.load() % member_limit == id) vacate_slot(lock, slot);
  }
  Member& member = metadata.all_members()[id];
  const std::size_t zone_size = metadata.geometry().zone_size();
  for (std::size_t word = 0; word < member.pinned_zones.size(); ++word) {
    for (std::uint64_t bits = member.pinned_zones[word].get(); bits != 0; bits &= bits - 1) {
      metadata.note_freed((64 * word + std::countr_zero(bits)) * zone_size, zone_size);
    }
    member.pinned_zones[word].set(0);
  }
  if (!keeps_entry) member.serial.set(0);
}

}  // namespace

bool is_dead(const Membership& self, MemberId id) noexcept {
  // A member that leaves in good order vacates its entry first: read that again afterwards.
  const Member& member = self.metadata.all_members()[id];
  const Serial serial = member.serial.get();
  return serial != 0 && !self.is_alive(serial) && member.serial.get() == serial;
}

MemberSet all_dead(const Membership& self) noexcept {
  MemberSet dead;
  for (MemberId id = 1; id < self.metadata.members().size(); ++id) dead[id] = is_dead(self, id);
  return dead;
}

bool retains_for_borrowers(const Metadata& metadata) noexcept {
  return std::ranges::any_of(metadata.cards(nobody),
                             [](const auto& word) { return word.get() != 0; });
}

std::size_t reclaim_dead(PoolLock& lock, ReclaimOptions options,
                         const MemberSet& suspects) noexcept {
  settle_pending(lock);
  MemberSet dead;
  dead[nobody] = options.tickets || retains_for_borrowers(lock.metadata());
  for (MemberId id = 1; id < lock.metadata().members().size(); ++id) {
    dead[id] = suspects[id] && is_dead(lock.membership(), id);
  }
  if (dead.none()) return 0;
  await_late_reads(lock.membership(), dead);

  release_channels(lock, dead);
  Reclaim reclaim{lock, dead, options};
  const std::size_t freed = reclaim.run();
  if (reclaim.found_room()) lock.spans().note_room();
  for (MemberId id = nobody; id < lock.metadata().members().size() && !lock.spans().damaged();
       ++id) {
    if (!dead[id]) continue;
    const bool keeps_entry = reclaim.leaves_viewed_blocks(id);
    if (id != nobody) vacate_member(lock, id, keeps_entry);
  }
  settle_pending(lock);
  return freed;
}

}  // namespace pinyard::pool
