// The queue of a channel: many senders, one receiver, no lock.
//
// A sender marks its block as queued at a position, then claims that position's cell with one
// compare-and-swap. That is the commit: if the sender dies, the cell says whether the block was
// sent. The receiver marks the block as its own, which is its commit, then moves the head.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "pool/format/metadata.hpp"

namespace pinyard::pool {

class Ring {
 public:
  Ring(const Metadata& metadata, std::uint32_t index) noexcept
      : channel_(metadata.all_channels()[index]), index_(index) {}

  [[nodiscard]] Channel& channel() const noexcept { return channel_; }

  enum class Push : std::uint8_t { done, full, damaged };

  // Unless it is done, the block's state is as it was.
  Push push(StateWord& word, std::size_t offset) const noexcept;

  [[nodiscard]] bool has_room() const noexcept;

  // The offset of the block that was sent at this position, if one was.
  [[nodiscard]] std::optional<std::size_t> sent_at(std::uint64_t position) const noexcept {
    // Pairs with the compare-and-swap in push(), and orders the load after
    // EventCount::prepare_wait().
    const std::uint64_t cell = channel_.cells[position % channel_depth].load();
    if (cell >> lap_shift != lap(position)) {
      return std::nullopt;
    }
    return (cell & offset_mask) * detail::block_grain;
  }

  [[nodiscard]] bool empty() const noexcept { return !sent_at(channel_.head.get()); }
  [[nodiscard]] std::size_t length() const noexcept;

  // The block that was sent at this position, unless the receiver has taken it.
  [[nodiscard]] std::optional<Location> queued_block(const Metadata& metadata,
                                                     std::uint64_t position,
                                                     std::size_t offset) const noexcept {
    const std::optional<Location> location = metadata.locate(offset);
    const State state = location ? load_state(*location->state) : free_state;
    const bool queued = state.status() == State::Status::queued && state.tag() == tag(position);
    return queued ? location : std::nullopt;
  }

  // Whether the cell still has the position one lap before this one.
  [[nodiscard]] bool awaits(std::uint64_t position) const noexcept {
    return sent_at(position - channel_depth).has_value();
  }

  // Whether the push of a block in this queued state reached its commit. The answer holds only
  // while the state does.
  static bool committed(const Metadata& metadata, State state, std::size_t offset) noexcept;

 private:
  // A cell has the block's offset in grains, and above that the number of times it was filled.
  static constexpr unsigned lap_shift = 36;
  static constexpr std::uint64_t offset_mask = (std::uint64_t{1} << lap_shift) - 1;

  static constexpr std::uint64_t lap(std::uint64_t position) noexcept {
    return (position + channel_depth) / channel_depth & ~std::uint64_t{0} >> lap_shift;
  }
  [[nodiscard]] std::uint64_t tag(std::uint64_t position) const noexcept {
    return (position * channel_limit + index_) & State::tag_mask;
  }

  Channel& channel_;
  std::uint32_t index_;
};

}  // namespace pinyard::pool
