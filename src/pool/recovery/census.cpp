#include "pool/recovery/census.hpp"

#include "pool/member/membership.hpp"

namespace pinyard::pool {

Census take_census(const Metadata& metadata, int file, std::span<Holdings> by_member) noexcept {
  Census census;
  census.stats.capacity = metadata.geometry().capacity();
  for (const Member& member : metadata.members()) {
    if (is_alive(file, member.serial.get())) ++census.stats.members;
  }
  (void)metadata.for_each_span([&](const Span& span) {
    for (const StateWord& word : metadata.words(span)) {
      const State state = load_state(word);
      if (state.is_free()) continue;
      const std::size_t size = state.size(metadata.block_size(span));
      ++census.blocks;
      census.stats.used += size;
      if (state.in_transit()) {
        census.stats.in_transit += size;
      } else if (!by_member.empty()) {
        ++by_member[state.member()].blocks;
        by_member[state.member()].bytes += size;
      }
    }
  });
  return census;
}

}  // namespace pinyard::pool
