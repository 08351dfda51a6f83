#include "pool/recovery/channels.hpp"

#include <bit>
#include <unordered_set>

#include "base/failure.hpp"
#include "pool/member/event_count.hpp"

namespace pinyard::pool {
namespace {

using Kind = ChannelUse::Kind;
using MemberWords = std::array<std::uint64_t, member_limit / 64>;

// For Sender::flush(). The position comes first, so it is the lowest of this generation.
void note_discard(const Ring& ring, std::uint64_t position) noexcept {
  Channel& channel = ring.channel();
  if (channel.discarded_generation.get() >= ring.use().generation()) return;
  raise_high_water(channel.discarded_from, position);
  raise_high_water(channel.discarded_generation, ring.use().generation());
}

// True if any member is left.
bool remove_members(MemberBits& bits, const MemberWords& dead) noexcept {
  bool any = false;
  for (std::size_t word = 0; word < bits.size(); ++word) {
    const std::uint64_t seen = bits[word].load();
    if ((seen & dead[word]) != 0) bits[word].fetch_and(~dead[word]);
    any = any || (seen & ~dead[word]) != 0;
  }
  return any;
}

void close_ends(const Metadata& metadata, const MemberWords& dead, MemberId heir) noexcept {
  for (std::uint32_t index = 0; index < metadata.channels_used(); ++index) {
    const Ring ring{metadata, index};
    remove_members(ring.channel().senders, dead);
    const bool has_receiver = remove_members(ring.receivers(), dead);
    const Kind kind = ring.use().kind();
    const Ring ending{metadata, index, ring.use().as(Kind::ending)};
    if (kind == Kind::inbox && !has_receiver) {
      std::uint64_t word = ring.channel().use.load();
      if (ChannelUse{word} == ring.use()) {
        ring.channel().use.compare_exchange_strong(word, ending.use().word());
      }
    }
    if (ending.is_current()) finish_channel(ending, heir, [](const MessageBlock&) {});
    if (kind == Kind::vacant) note_vacant(ring);
  }
}

// Makes plain blocks of the parts that lead to a block which will be freed with a dead member. Live
// members may change the words that it reads, but none of theirs comes to lead to a dead member's.
class PartsOfTheDead {
 public:
  PartsOfTheDead(const Metadata& metadata, const MemberSet& dead) noexcept
      : metadata_(metadata), dead_(dead) {}

  void unlink_in(std::uint32_t card) noexcept {
    const Geometry& geometry = metadata_.geometry();
    if (card >= geometry.unit_cards) {
      const std::uint32_t first = (card - geometry.unit_cards) << geometry.reference_card_shift;
      for (std::uint32_t index = first;
           index < metadata_.references().size() && geometry.card_of_reference(index) == card;
           ++index) {
        unlink(metadata_.all_references()[index].state, geometry.offset_of_reference(index));
      }
      return;
    }
    for (Unit unit = card << geometry.card_shift; geometry.card_of_unit(unit) == card;) {
      const std::optional<Span> span = metadata_.span_at(unit);
      unit = span && !span->is_free() ? span->end() : unit + 1;
      for (std::uint32_t block = 0; span && block < span->blocks(); ++block) {
        unlink(metadata_.words(*span)[block],
               metadata_.offset(*span) + block * metadata_.block_size(*span));
      }
    }
  }

 private:
  static constexpr std::size_t parts_between_notes = 16;

  void unlink(const StateWord& word, std::size_t offset) noexcept {
    if (!load_state(word).is_part()) return;
    const MemberId owner = dead_owner_of(offset);
    if (owner == nobody) return;
    for_each_part(metadata_, offset, [&](const MessageBlock& part) {
      mark_card_of(metadata_, part.location, owner);
      store_state(*part.location.state, part.state.passed(State::Status::held, owner));
    });
  }

  MemberId dead_owner_of(std::size_t offset) noexcept {
    for (std::size_t count = 1; count <= most_parts && !followed_.contains(offset); ++count) {
      const std::optional<Location> block = metadata_.locate(offset);
      if (!block) break;
      const State state = load_state(*block->state);
      if (!state.is_part()) return is_lost(*block, state, offset) ? state.member() : nobody;
      if (count % parts_between_notes == 0) {
        (void)catch_bad_alloc([&] { return followed_.insert(offset), Result<void>{}; });
      }
      offset = state.next_part();
    }
    return nobody;
  }

  // The compare-and-swap shows that no taker has made the message look unsent.
  bool is_lost(const Location& last, State state, std::size_t offset) const noexcept {
    if (!dead_[state.member()] || state.member() == nobody) return false;
    if (state.status() != State::Status::queued) return state.status() == State::Status::held;
    return !Ring::committed(metadata_, state, offset) &&
           replace_state(*last.state, state, state.passed(State::Status::held, state.member()));
  }

  const Metadata& metadata_;
  const MemberSet& dead_;
  std::unordered_set<std::size_t> followed_;  // lest a long message be followed from each part
};

}  // namespace

void finish_channel(const Ring& ring, MemberId taker,
                    const std::function<void(const MessageBlock&)>& dispose) noexcept {
  Channel& channel = ring.channel();
  channel.has_many_takers.set(1);
  for (Ring::Push stopped = Ring::Push::full; stopped != Ring::Push::done;) {
    const std::optional<Ring::Entry> entry = ring.front();
    if (!ring.is_current() || stopped == Ring::Push::damaged) return;
    if (entry) {
      note_discard(ring, entry->position);
      ring.discard(*entry, taker, dispose);
    } else {
      stopped = ring.stop_pushes();
    }
  }
  wake_senders(channel);
  // After a death between these two, release_channels() gives the hint.
  std::uint64_t word = ring.use().word();
  channel.use.compare_exchange_strong(word, ring.use().as(Kind::vacant).word());
  note_vacant(ring);
}

void note_vacant(const Ring& ring) noexcept {
  Field<std::uint64_t>& hints = ring.metadata().channel_header().vacant[ring.index() / 64];
  hints.fetch_or(std::uint64_t{1} << ring.index() % 64);
}

void wake_senders(Channel& channel) noexcept {
  EventCount{channel.room_event}.notify();
  EventCount{channel.flush_event}.notify();
}

void release_channels(PoolLock& lock, const MemberSet& dead) noexcept {
  const Metadata& metadata = lock.metadata();
  MemberWords words{};
  MemberId heir = nobody;
  for (MemberId id = 1; id < metadata.members().size(); ++id) {
    if (!dead[id]) continue;
    words[id / 64] |= std::uint64_t{1} << id % 64;
    heir = id;
  }
  if (heir == nobody) return;
  close_ends(metadata, words, heir);

  if (metadata.channel_header().has_parts.get() == 0) return;
  PartsOfTheDead parts{metadata, dead};
  for (std::uint32_t word = 0; word < metadata.geometry().card_words; ++word) {
    std::uint64_t cards = 0;
    for (MemberId id = 1; id <= heir; ++id) cards |= dead[id] ? metadata.cards(id)[word].get() : 0;
    for (; cards != 0; cards &= cards - 1) {
      parts.unlink_in(64 * word + static_cast<std::uint32_t>(std::countr_zero(cards)));
    }
  }
}

}  // namespace pinyard::pool
