// The queue of a channel: many senders, many takers, no lock. A taker is a receiver, a sender that
// drops the oldest message, or whoever empties a channel that has ended.
//
// A sender marks its last block as queued at a position, then claims that position's cell with one
// compare-and-swap. That is the commit: if the sender dies, the cell says whether the message was
// sent. A taker's commit is a compare-and-swap of that block's state. Whoever then finds the block
// taken moves the head, so a taker that dies or stops holds nobody up. An empty message has no
// state, and belongs to the one who moves the head past it.
//
// The ring has the newest positions; segments.hpp has those of a longer backlog. Positions go on
// rising when the channel gets a new use.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "pool/format/parts.hpp"

namespace pinyard::pool {

class Ring {
 public:
  static constexpr std::size_t no_block = SIZE_MAX;  // the offset of an empty message

  // More than the segments of any pool hold.
  static constexpr std::uint32_t unlimited_depth = 1U << 31;

  struct Entry {
    std::uint64_t position;
    std::size_t offset;  // of the first block
  };
  struct Load {
    std::size_t bytes = 0;  // as asked for
    std::size_t room = 0;
    std::size_t blocks = 0;
  };
  enum class Push : std::uint8_t { done, full, needs_segment, ended, damaged };

  Ring(const Metadata& metadata, std::uint32_t index, ChannelUse use) noexcept
      : metadata_(metadata), channel_(metadata.channel(index)), index_(index), use_(use) {}
  Ring(const Metadata& metadata, std::uint32_t index) noexcept
      : Ring(metadata, index, ChannelUse{metadata.channel(index).use.get()}) {}

  [[nodiscard]] const Metadata& metadata() const noexcept { return metadata_; }
  [[nodiscard]] Channel& channel() const noexcept { return channel_; }
  [[nodiscard]] MemberBits& receivers() const noexcept { return metadata_.receivers(index_); }
  [[nodiscard]] std::uint32_t index() const noexcept { return index_; }
  [[nodiscard]] ChannelUse use() const noexcept { return use_; }

  // If so, all that was read before this call was of this use of the channel.
  [[nodiscard]] bool is_current() const noexcept { return ChannelUse{channel_.use.load()} == use_; }

  // `last` is the state of the message's last block, or null for an empty message; unless the push
  // is done, it stays as it was. Full if `depth` messages wait. Sets the entry's position.
  Push push(StateWord* last, Entry& entry, std::size_t depth) const noexcept;

  // Under the pool's lock, after Push::needs_segment. False if none is free.
  [[nodiscard]] bool make_room() const noexcept;

  // For a channel that has ended: fails the pushes that began before. Push::full: a message waits.
  [[nodiscard]] Push stop_pushes() const noexcept;

  [[nodiscard]] bool has_room(std::size_t depth) const noexcept {
    return !sent_at(channel_.head.load() + depth - 1);
  }

  // The offset that was sent at this position, if one was. It may be forgotten once it is taken.
  [[nodiscard]] std::optional<std::size_t> sent_at(std::uint64_t position) const noexcept {
    // Pairs with the compare-and-swap in push(), and orders the load after
    // EventCount::prepare_wait().
    const std::uint64_t cell = channel_.cells[position % ring_size].load();
    if (lap_in(cell) == lap(position)) return offset_in(cell);
    if (position >= channel_.saved_until.get()) [[likely]] {
      return std::nullopt;
    }
    return saved_at(position);
  }

  // The same from the segments alone, for a position that still waits.
  [[nodiscard]] std::optional<std::size_t> saved_at(std::uint64_t position) const noexcept;

  // The oldest entry. Its message may have been taken.
  [[nodiscard]] std::optional<Entry> front() const noexcept {
    for (std::uint64_t head = channel_.head.get();;) {
      // As sent_at(), whose optional would pass through memory and stall each receive.
      const std::uint64_t cell = channel_.cells[head % ring_size].load();
      if (lap_in(cell) == lap(head)) return Entry{head, offset_in(cell)};
      if (head < channel_.saved_until.get()) [[unlikely]] {
        if (const std::optional<std::size_t> offset = saved_at(head)) return Entry{head, *offset};
      }
      // Other takers may have let the ring go round meanwhile.
      const std::uint64_t now = channel_.head.get();
      if (std::exchange(head, now) == now) return std::nullopt;
    }
  }

  // The taker's commit, after it has marked the cards of all parts. If it dies from here on, the
  // message is reclaimed, and not delivered again. False if another taker was first.
  [[nodiscard]] bool seize(Entry entry, const MessageBlock& last, MemberId taker) const noexcept {
    return is_queued_at(entry.position, last.state) &&
           replace_state(*last.location.state, last.state,
                         last.state.passed(State::Status::held, taker));
  }

  // Moves the head past an entry that was taken, or is empty. False if another did. Pairs with
  // push(): the cell may be filled again.
  bool pass(std::uint64_t position) const noexcept {  // NOLINT(modernize-use-nodiscard)
    return channel_.head.compare_exchange_strong(position, position + 1);
  }

  // Seizes and passes the entry, and hands each block to `dispose` once the taker holds it.
  template <class Dispose>
  bool discard(Entry entry, MemberId taker, Dispose&& dispose) const noexcept {
    if (entry.offset == no_block) return pass(entry.position);
    const std::optional<MessageBlock> last = for_each_part(
        metadata_, entry.offset,
        [&](const MessageBlock& part) { mark_card_of(metadata_, part.location, taker); });
    const bool won = last && seize(entry, *last, taker);
    pass(entry.position);
    if (!won) return false;
    for_each_part(metadata_, entry.offset, [&](const MessageBlock& part) {
      store_state(*part.location.state, part.state.passed(State::Status::held, taker));
      dispose(part);
    });
    return true;
  }

  [[nodiscard]] bool empty() const noexcept { return !front(); }
  [[nodiscard]] std::size_t length() const noexcept;

  // Of one message, and of those that wait; the latter stops once they take `enough` room.
  [[nodiscard]] Load load_of(Entry entry) const noexcept;
  [[nodiscard]] Load load(std::size_t enough = SIZE_MAX) const noexcept;

  // The oldest position that waits and is in no segment.
  [[nodiscard]] std::uint64_t first_unsaved() const noexcept {
    const std::uint64_t head = channel_.head.get();
    return std::max(head, channel_.saved_until.get());
  }

  // False once the message that was sent at this position has been taken.
  [[nodiscard]] bool still_holds(Entry entry) const noexcept {
    if (entry.offset == no_block) return true;
    const std::optional<MessageBlock> last = last_part(metadata_, entry.offset);
    return last && is_queued_at(entry.position, last->state);
  }

  // Whether the cell still has the position one lap before this one.
  [[nodiscard]] bool awaits(std::uint64_t position) const noexcept {
    return lap_in(channel_.cells[position % ring_size].get()) == lap(position - ring_size);
  }

  // Whether the push of the block at this offset, in this queued state, reached its commit. The
  // answer holds only while the state does.
  static bool committed(const Metadata& metadata, State state, std::size_t offset) noexcept;

 private:
  // From bit 0, a cell has the block's offset in grains (36), and the number of times it was filled
  // (27). An empty message has all the other bits set. In a block's cell the top bit means nothing:
  // format 1 counted laps in it too.
  static constexpr unsigned lap_shift = 36;
  static constexpr std::uint64_t offset_mask = (std::uint64_t{1} << lap_shift) - 1;
  static constexpr std::uint64_t lap_mask = (std::uint64_t{1} << 27) - 1;
  static constexpr std::uint64_t empty_message = ~(lap_mask << lap_shift);

  // A tag has the low 10 bits of the channel, and 19 of the position. Channels that share those 10
  // count their positions far apart.
  static constexpr std::uint64_t tagged_positions = (State::tag_mask + 1) / first_channels;
  static constexpr std::uint64_t positions_apart =
      tagged_positions / (channel_limit / first_channels);

  static constexpr std::uint64_t lap(std::uint64_t position) noexcept {
    return (position + ring_size) / ring_size & lap_mask;
  }
  static constexpr std::uint64_t lap_in(std::uint64_t cell) noexcept {
    return cell >> lap_shift & lap_mask;
  }
  static constexpr std::size_t offset_in(std::uint64_t cell) noexcept {
    if ((cell & empty_message) == empty_message) return no_block;
    return (cell & offset_mask) * detail::block_grain;
  }
  [[nodiscard]] std::uint64_t tag(std::uint64_t position) const noexcept {
    return (position * first_channels + first_tag_) & State::tag_mask;
  }
  [[nodiscard]] bool is_queued_at(std::uint64_t position, State state) const noexcept {
    return state.status() == State::Status::queued && state.tag() == tag(position);
  }

  [[nodiscard]] bool has_committed(State state, const StateWord* word) const noexcept;

  const Metadata& metadata_;
  Channel& channel_;
  std::uint32_t index_;
  ChannelUse use_;
  std::uint64_t first_tag_ =
      index_ / first_channels * positions_apart * first_channels + index_ % first_channels;
  mutable std::atomic<std::uint32_t> segment_hint_ = 0;
};

}  // namespace pinyard::pool
