#include "pool/format/ring.hpp"

namespace pinyard::pool {

Ring::Push Ring::push(StateWord& word, std::size_t offset, std::size_t depth) const noexcept {
  return claim(&word, offset / detail::block_grain, depth);
}

Ring::Push Ring::push_empty(std::size_t depth) const noexcept {
  return claim(nullptr, empty_message, depth);
}

Ring::Push Ring::claim(StateWord* word, std::uint64_t content, std::size_t depth) const noexcept {
  const State held = word != nullptr ? load_state(*word) : free_state;
  std::uint64_t head = channel_.known_head.get();
  for (std::uint64_t position = std::max(channel_.tail.get(), head);; ++position) {
    if (position - head >= depth) {
      head = channel_.head.get();  // Pairs with pass(): takers are done with older cells.
      channel_.known_head.set(head);
      position = std::max(position, head);
      if (position - head >= depth) return Push::full;
    }
    Field<std::uint64_t>& cell = channel_.cells[position % ring_size];
    std::uint64_t seen = cell.get();
    if (lap_in(seen) == lap(position - ring_size)) {
      const State queued = held.passed(State::Status::queued, held.member(), tag(position));
      if (word != nullptr) store_state(*word, queued);
      if (cell.compare_exchange_strong(seen, lap(position) << lap_shift | content)) {
        channel_.tail.set(position + 1);
        return Push::done;
      }
      // Tags repeat. A taker that was stopped for 2^19 positions may have taken the block by now.
      if (word != nullptr && !replace_state(*word, queued, held)) return Push::done;
    }
    // Another sender has this position, or the ring has gone round since.
    if (lap_in(seen) != lap(position) && channel_.head.get() <= position) return Push::damaged;
  }
}

std::size_t Ring::length() const noexcept {
  const std::uint64_t head = channel_.head.get();
  const std::uint64_t first = std::max(channel_.tail.get(), head);
  std::uint64_t end = first;
  while (end - first < ring_size && sent_at(end)) ++end;
  return std::min(end - std::min(end, channel_.head.get()), ring_size);
}

bool Ring::committed(const Metadata& metadata, State state, std::size_t offset) noexcept {
  const auto index = static_cast<std::uint32_t>(state.tag() % first_channels);
  if (index >= metadata.channels_used()) {
    return false;
  }
  // The tag has the low bits of the position, and the head supplies the rest.
  const Ring ring{metadata, index};
  const std::uint64_t head = ring.channel_.head.get();
  const std::uint64_t ahead =
      (state.tag() / first_channels - head) & State::tag_mask / first_channels;
  return ahead < ring_size && ring.sent_at(head + ahead) == offset;
}

}  // namespace pinyard::pool
