// The queue of a channel: many senders, many takers, no lock. A taker is a receiver, or a sender
// that drops the oldest block.
//
// A sender marks its block as queued at a position, then claims that position's cell with one
// compare-and-swap. That is the commit: if the sender dies, the cell says whether the block was
// sent. A taker's commit is a compare-and-swap of the block's state. Whoever then finds the block
// taken moves the head, so a taker that dies or stops holds nobody up. An empty message has no
// state, and belongs to the one who moves the head past it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "pool/format/metadata.hpp"

namespace pinyard::pool {

class Ring {
 public:
  static constexpr std::size_t no_block = SIZE_MAX;  // the offset of an empty message

  struct Entry {
    std::uint64_t position;
    std::size_t offset;
  };
  enum class Push : std::uint8_t { done, full, damaged };

  Ring(const Metadata& metadata, std::uint32_t index) noexcept
      : channel_(metadata.channel(index)), index_(index) {}

  [[nodiscard]] Channel& channel() const noexcept { return channel_; }
  [[nodiscard]] std::uint32_t index() const noexcept { return index_; }

  // Full if `depth` entries wait. Unless it is done, the block's state is as it was.
  Push push(StateWord& word, std::size_t offset, std::size_t depth) const noexcept;
  [[nodiscard]] Push push_empty(std::size_t depth) const noexcept;

  [[nodiscard]] bool has_room(std::size_t depth) const noexcept {
    return !sent_at(channel_.head.load() + depth - 1);
  }

  // The offset of the block that was sent at this position, if one was.
  [[nodiscard]] std::optional<std::size_t> sent_at(std::uint64_t position) const noexcept {
    // Pairs with the compare-and-swap in claim(), and orders the load after
    // EventCount::prepare_wait().
    const std::uint64_t cell = channel_.cells[position % ring_size].load();
    if (lap_in(cell) != lap(position)) return std::nullopt;
    if ((cell & empty_message) == empty_message) return no_block;
    return (cell & offset_mask) * detail::block_grain;
  }

  // The oldest entry. Its block may have been taken.
  [[nodiscard]] std::optional<Entry> front() const noexcept {
    for (std::uint64_t head = channel_.head.get();;) {
      if (const std::optional<std::size_t> offset = sent_at(head)) return Entry{head, *offset};
      // Other takers may have let the ring go round meanwhile.
      const std::uint64_t now = channel_.head.get();
      if (std::exchange(head, now) == now) return std::nullopt;
    }
  }

  // Moves the head past an entry that was taken, or is empty. False if another did. Pairs with
  // claim(): the cell may be filled again.
  bool pass(std::uint64_t position) const noexcept {  // NOLINT(modernize-use-nodiscard)
    return channel_.head.compare_exchange_strong(position, position + 1);
  }

  [[nodiscard]] bool empty() const noexcept { return !front(); }
  [[nodiscard]] std::size_t length() const noexcept;

  [[nodiscard]] bool is_queued_at(std::uint64_t position, State state) const noexcept {
    return state.status() == State::Status::queued && state.tag() == tag(position);
  }

  // False once the block that was sent at this position has been taken.
  [[nodiscard]] bool still_holds(const Metadata& metadata, Entry entry) const noexcept {
    if (entry.offset == no_block) return true;
    const std::optional<Location> location = metadata.locate(entry.offset);
    return location && is_queued_at(entry.position, load_state(*location->state));
  }

  // Whether the cell still has the position one lap before this one.
  [[nodiscard]] bool awaits(std::uint64_t position) const noexcept {
    return sent_at(position - ring_size).has_value();
  }

  // Whether the push of a block in this queued state reached its commit. The answer holds only
  // while the state does.
  static bool committed(const Metadata& metadata, State state, std::size_t offset) noexcept;

 private:
  // From bit 0, a cell has the block's offset in grains (36), and the number of times it was filled
  // (27). An empty message has all the other bits set. In a block's cell the top bit means nothing:
  // format 1 counted laps in it too.
  static constexpr unsigned lap_shift = 36;
  static constexpr std::uint64_t offset_mask = (std::uint64_t{1} << lap_shift) - 1;
  static constexpr std::uint64_t lap_mask = (std::uint64_t{1} << 27) - 1;
  static constexpr std::uint64_t empty_message = ~(lap_mask << lap_shift);

  static constexpr std::uint64_t lap(std::uint64_t position) noexcept {
    return (position + ring_size) / ring_size & lap_mask;
  }
  static constexpr std::uint64_t lap_in(std::uint64_t cell) noexcept {
    return cell >> lap_shift & lap_mask;
  }
  [[nodiscard]] std::uint64_t tag(std::uint64_t position) const noexcept {
    return (position * first_channels + index_) & State::tag_mask;
  }

  Push claim(StateWord* word, std::uint64_t content, std::size_t depth) const noexcept;

  Channel& channel_;
  std::uint32_t index_;
};

}  // namespace pinyard::pool
