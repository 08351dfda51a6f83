#include "pool/recovery/census.hpp"

#include <algorithm>
#include <unordered_set>

#include "base/failure.hpp"
#include "pool/format/references.hpp"
#include "pool/format/ring.hpp"
#include "pool/member/membership.hpp"

namespace pinyard::pool {
namespace {

constexpr std::uint64_t cost_of_a_span = 8;  // Its record and its words lie apart.

void add_holding(std::span<Holdings> by_member, State state, std::size_t size) noexcept {
  if (by_member.empty()) return;
  ++by_member[state.member()].blocks;
  by_member[state.member()].bytes += size;
}

Result<void> count_references(const Metadata& metadata, std::span<Holdings> by_member,
                              Census& census) {
  std::unordered_set<std::size_t> in_transit;
  for (const Reference& reference : metadata.references()) {
    const State state = load_state(reference.state);
    census.cost += state.is_free() ? 1 : cost_of_a_span;
    if (state.is_free()) continue;
    const std::optional<Location> block = target_of(metadata, reference);
    if (!block) continue;
    const std::size_t size = load_state(*block->state).size(block->room);
    if (!state.in_transit()) {
      add_holding(by_member, state, size);
    } else if (in_transit.insert(block->offset).second) {
      census.stats.in_transit += size;
    }
  }
  return {};
}

struct Backlog {
  std::uint32_t channel = 0;
  std::size_t bytes = 0;
  bool is_exact = true;
};

// A backlog of more than `budget` blocks is judged by a sample. The step is odd, since headers and
// payloads often alternate.
Backlog weigh_backlog(const Ring& ring, std::size_t budget) noexcept {
  const std::size_t length = ring.length();
  const std::uint64_t head = ring.channel().head.get();
  const std::size_t step = length / budget | 1;
  std::size_t bytes = 0;
  std::size_t seen = 0;
  for (std::size_t cost = 0; seen * step < length && cost < budget; ++seen) {
    const std::uint64_t position = head + seen * step;
    const Ring::Load one =
        ring.load_of({position, ring.sent_at(position).value_or(Ring::no_block)});
    bytes += one.bytes;
    cost += std::max<std::size_t>(one.blocks, 1);
  }
  if (seen == length) return {ring.index(), bytes, true};
  return {ring.index(), bytes / seen * length, false};
}

}  // namespace

Census count_blocks(const Metadata& metadata, std::span<Holdings> by_member) noexcept {
  Census census;
  census.stats.capacity = metadata.geometry().bytes(metadata.room());
  (void)metadata.for_each_span([&](const Span& span) {
    census.cost += cost_of_a_span + span.blocks();
    for (const StateWord& word : metadata.words(span)) {
      const State state = load_state(word);
      if (state.is_free()) continue;
      const std::size_t size = state.size(metadata.block_size(span));
      ++census.blocks;
      census.stats.used += size;
      if (state.in_transit()) {
        census.stats.in_transit += size;
      } else if (!state.has_references()) {
        add_holding(by_member, state, size);
      }
    }
  });
  (void)guarded([&] { return count_references(metadata, by_member, census); });
  return census;
}

Census take_census(const Metadata& metadata, int file, std::span<Holdings> by_member) noexcept {
  Census census = count_blocks(metadata, by_member);
  for (const Member& member : metadata.members()) {
    if (is_alive(file, member.serial.get())) ++census.stats.members;
  }
  return census;
}

Message describe_fullest_channels(const Metadata& metadata, std::size_t budget) noexcept {
  std::array<Backlog, 4> most{};  // sorted; the last is the newest candidate
  const std::uint32_t channels = metadata.channels_used();
  for (std::uint32_t index = 0; index < channels; ++index) {
    most.back() = weigh_backlog(Ring{metadata, index}, budget / channels + 1);
    if (most.back().bytes != 0) std::ranges::sort(most, std::greater{}, &Backlog::bytes);
  }
  Message text{""};
  for (const Backlog& backlog : std::span{most}.first(most.size() - 1)) {
    if (backlog.bytes == 0) break;
    text.append({text.view().empty() ? "The channels that hold the most: " : ", ",
                 Quoted{ChannelName{metadata.channel(backlog.channel)}.view()},
                 backlog.is_exact ? " (" : " (about ", Size{backlog.bytes}, ")"});
  }
  if (!text.view().empty()) text.append({"; remove_channel() frees one that nobody reads. "});
  return text;
}

}  // namespace pinyard::pool
