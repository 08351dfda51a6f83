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

void note_fullest_channels(const Metadata& metadata) noexcept {
  auto& noted = metadata.channel_header().fullest;
  // Bytes and index, sorted; the last is the newest candidate.
  std::array<std::pair<std::size_t, std::uint32_t>,
             std::tuple_size_v<decltype(ChannelHeader::fullest)> + 1>
      most{};
  for (std::uint32_t index = 0; index < metadata.channels_used(); ++index) {
    most.back() = {Ring{metadata, index}.load().bytes, index};
    if (most.back().first != 0) std::ranges::sort(most, std::greater{});
  }
  for (std::size_t rank = 0; rank < noted.size(); ++rank) {
    const auto [bytes, index] = most[rank];
    noted[rank].index.set(index);
    noted[rank].generation.set(bytes != 0 ? Ring{metadata, index}.use().generation() : 0);
    noted[rank].bytes.set(bytes);
  }
}

Message describe_fullest_channels(const Metadata& metadata) noexcept {
  Message text{""};
  for (const ChannelLoad& load : metadata.channel_header().fullest) {
    const std::uint32_t index = load.index.get();
    if (load.bytes.get() == 0 || index >= metadata.channels_used()) continue;
    const Ring ring{metadata, index};
    if (!ring.use().is_open() || ring.use().generation() != load.generation.get()) continue;
    text.append({text.view().empty() ? "The channels that hold the most: " : ", ",
                 Quoted{ChannelName{ring.channel()}.view()}, " (", Size{load.bytes.get()}, ")"});
  }
  if (!text.view().empty()) text.append({"; remove_channel() frees one that nobody reads. "});
  return text;
}

}  // namespace pinyard::pool
