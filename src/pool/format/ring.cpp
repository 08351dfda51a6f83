#include "pool/format/ring.hpp"

namespace pinyard::pool {

Ring::Push Ring::push(StateWord& word, std::size_t offset) const noexcept {
  const State held = load_state(word);
  std::uint64_t head = channel_.known_head.get();
  std::uint64_t position = std::max(channel_.tail.get(), head);
  for (;; ++position) {
    if (position - head >= channel_depth) {
      head = channel_.head.get();  // Pairs with the receiver's store: it is done with older cells.
      channel_.known_head.set(head);
      position = std::max(position, head);
    }
    if (position - head >= channel_depth) {
      store_state(word, held);
      return Push::full;
    }
    Field<std::uint64_t>& cell = channel_.cells[position % channel_depth];
    std::uint64_t seen = cell.get();
    if (seen >> lap_shift == lap(position - channel_depth)) {
      store_state(word, held.passed(State::Status::queued, held.member(), tag(position)));
      if (cell.compare_exchange_strong(seen,
                                       lap(position) << lap_shift | offset / detail::block_grain)) {
        channel_.tail.set(position + 1);
        return Push::done;
      }
    }
    // Another sender has this position, or the ring has gone round since.
    if (seen >> lap_shift != lap(position) && channel_.head.get() <= position) {
      store_state(word, held);
      return Push::damaged;
    }
  }
}

bool Ring::has_room() const noexcept { return !sent_at(channel_.head.get() + channel_depth - 1); }

std::size_t Ring::length() const noexcept {
  const std::uint64_t head = channel_.head.get();
  std::size_t length = 0;
  while (length < channel_depth && sent_at(head + length)) {
    ++length;
  }
  return length;
}

bool Ring::committed(const Metadata& metadata, State state, std::size_t offset) noexcept {
  const auto index = static_cast<std::uint32_t>(state.tag() % channel_limit);
  if (index >= metadata.channels().size()) {
    return false;
  }
  // The tag has the low bits of the position, and the head supplies the rest.
  const Ring ring{metadata, index};
  const std::uint64_t head = ring.channel_.head.get();
  const std::uint64_t ahead =
      (state.tag() / channel_limit - head) & State::tag_mask / channel_limit;
  return ahead < channel_depth && ring.sent_at(head + ahead) == offset;
}

}  // namespace pinyard::pool
