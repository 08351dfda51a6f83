#include "pool/format/segments.hpp"

namespace pinyard::pool {
namespace {

// From bit 0, a key has the channel plus one (16), and the low bits of the position (48).
constexpr std::int64_t key_step = 1 << 16;
constexpr std::int64_t segment_step = key_step * std::int64_t{ring_size};

std::uint64_t segment_key(std::uint32_t channel, std::uint64_t position) noexcept {
  return position * key_step + channel + 1;
}

std::int64_t key_distance(std::uint64_t from, std::uint64_t to) noexcept {
  return static_cast<std::int64_t>(to - from);
}

bool is_free_segment(const Metadata& metadata, std::uint64_t key) noexcept {
  const std::uint32_t channel = static_cast<std::uint32_t>(key % key_step) - 1;
  if (channel >= metadata.channels_used()) return true;
  const std::uint64_t head = metadata.channel(channel).head.get();
  return key_distance(key, segment_key(channel, head)) >= segment_step;
}

// The part in use doubles once half of it was searched in vain, which keeps searches short.
std::optional<std::uint32_t> find_free_segment(const Metadata& metadata) noexcept {
  ChannelHeader& header = metadata.channel_header();
  const std::span<Field<std::uint64_t>> keys = metadata.segment_keys();
  const auto used = static_cast<std::uint32_t>(keys.size());
  const bool can_grow = used < metadata.geometry().segments;
  for (std::uint32_t step = 0; step < (can_grow ? (used + 1) / 2 : used); ++step) {
    const std::uint32_t index = (header.next_segment.get() + step) % used;
    if (is_free_segment(metadata, keys[index].get())) return index;
  }
  if (!can_grow) return std::nullopt;
  header.segments_used.set(std::clamp(2 * used, 1U, metadata.geometry().segments));
  return used;
}

}  // namespace

// Cells that are taken meanwhile may be copied in any state. Nobody will need them.
bool save_ring(const Metadata& metadata, std::uint32_t channel, std::uint64_t first) noexcept {
  const std::optional<std::uint32_t> index = find_free_segment(metadata);
  if (!index) return false;
  const std::span<Field<std::uint64_t>> keys = metadata.segment_keys();
  if (*index >= keys.size()) return false;  // The mark was overwritten.
  metadata.channel_header().next_segment.set(*index + 1);
  keys[*index].set(0);
  const Cells& ring = metadata.channel(channel).cells;
  Cells& segment = metadata.segment(*index);
  for (std::size_t cell = 0; cell < ring_size; ++cell) segment[cell].set(ring[cell].get());
  keys[*index].set(segment_key(channel, first));
  return true;
}

std::optional<std::uint64_t> saved_cell(const Metadata& metadata, std::uint32_t channel,
                                        std::uint64_t position,
                                        std::atomic<std::uint32_t>& hint) noexcept {
  const std::span<Field<std::uint64_t>> keys = metadata.segment_keys();
  const std::uint64_t wanted = segment_key(channel, position);
  std::size_t index = hint.load(std::memory_order_relaxed);
  if (index >= keys.size()) return std::nullopt;
  // A channel's segments tend to follow each other in the table.
  const std::int64_t away = key_distance(keys[index].get(), wanted);
  if (away % key_step == 0 && (away < 0 || away >= segment_step)) {
    const std::int64_t steps = (away / segment_step - (away < 0 ? 1 : 0)) % std::ssize(keys);
    index = (index + keys.size() + steps) % keys.size();
  }
  for (std::size_t left = keys.size(); left > 0; --left, ++index) {
    if (index == keys.size()) index = 0;
    const std::uint64_t key = keys[index].get();
    if ((key_distance(key, wanted) & ~(segment_step - key_step)) != 0) continue;
    const std::uint64_t cell = metadata.segment(index)[position % ring_size].get();
    // Pairs with save_ring(), which clears the key before it writes a cell.
    if (keys[index].get() != key) continue;
    hint.store(static_cast<std::uint32_t>(index), std::memory_order_relaxed);
    return cell;
  }
  return std::nullopt;
}

}  // namespace pinyard::pool
