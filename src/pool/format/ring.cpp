#include "pool/format/ring.hpp"

#include "pool/format/segments.hpp"

namespace pinyard::pool {

Ring::Push Ring::push(StateWord* last, Entry& entry, std::size_t depth) const noexcept {
  const State held = last != nullptr ? load_state(*last) : free_state;
  const std::uint64_t content =
      last != nullptr ? entry.offset / detail::block_grain : empty_message;
  std::uint64_t head = channel_.known_head.get();
  for (std::uint64_t position = std::max(channel_.tail.get(), head);; ++position) {
    if (position - head >= std::min(depth, ring_size)) {
      head = channel_.head.get();  // Pairs with pass(): takers are done with older cells.
      channel_.known_head.set(head);
      const std::uint64_t unsaved = std::max(head, channel_.saved_until.get());
      position = std::max(position, unsaved);
      if (position - head >= depth) return Push::full;
      if (position - unsaved >= ring_size) return Push::needs_segment;
    }
    Field<std::uint64_t>& cell = channel_.cells[position % ring_size];
    std::uint64_t seen = cell.load();
    while (lap_in(seen) == lap(position - ring_size)) {
      // After the load of the cell: either this sees the end, or stop_pushes() fails the claim.
      if (!is_current()) return Push::ended;
      entry.position = position;
      const State queued = held.passed(State::Status::queued, held.member(), tag(position));
      if (last != nullptr) store_state(*last, queued);
      if (cell.compare_exchange_strong(seen, lap(position) << lap_shift | content)) {
        channel_.tail.set(position + 1);
        return Push::done;
      }
      // Tags repeat. A taker that was stopped for 2^19 positions may have taken the block by now.
      if (last != nullptr && !replace_state(*last, queued, held)) return Push::done;
    }
    // Another sender has this position, or the ring has gone round since.
    if (lap_in(seen) != lap(position) && first_unsaved() <= position) return Push::damaged;
  }
}

bool Ring::make_room() const noexcept {
  const std::uint64_t first = first_unsaved();
  if (!sent_at(first + ring_size - 1)) return true;
  if (!save_ring(metadata_, index_, first)) return false;
  // Pairs with push() and sent_at(). After a death before it, the ring is saved once more.
  channel_.saved_until.set(first + ring_size);
  return true;
}

// Every such push aims at the first free cell, whose old offset nobody needs.
Ring::Push Ring::stop_pushes() const noexcept {
  const std::uint64_t head = channel_.head.get();
  Field<std::uint64_t>& cell = channel_.cells[head % ring_size];
  std::uint64_t seen = cell.load();
  if (lap_in(seen) == lap(head - ring_size)) {
    const std::uint64_t changed = (seen & ~offset_mask) | ((seen + 1) & offset_mask);
    return cell.compare_exchange_strong(seen, changed) ? Push::done : Push::full;
  }
  return sent_at(head) || channel_.head.get() != head ? Push::full : Push::damaged;
}

std::optional<std::size_t> Ring::saved_at(std::uint64_t position) const noexcept {
  if (position < channel_.head.get()) return std::nullopt;
  const std::optional<std::uint64_t> cell = saved_cell(metadata_, index_, position, segment_hint_);
  if (!cell || lap_in(*cell) != lap(position)) return std::nullopt;
  return offset_in(*cell);
}

std::size_t Ring::length() const noexcept {
  const std::uint64_t first = std::max(channel_.tail.get(), first_unsaved());
  std::uint64_t end = first;
  while (end - first < ring_size && sent_at(end)) ++end;
  const std::size_t most = (metadata_.segment_keys().size() + 1) * ring_size;
  return std::min(end - std::min(end, channel_.head.get()), most);
}

Ring::Load Ring::load_of(Entry entry) const noexcept {
  Load load;
  const std::optional<MessageBlock> last =
      for_each_part(metadata_, entry.offset, [&](const MessageBlock& part) {
        load = {load.bytes + part.size(), load.room + part.location.room, load.blocks + 1};
      });
  return last && is_queued_at(entry.position, last->state) ? load : Load{};
}

Ring::Load Ring::load(std::size_t enough) const noexcept {
  Load all;
  std::uint64_t position = channel_.head.get();
  for (std::size_t left = length(); left > 0 && all.room < enough; --left, ++position) {
    const Load one = load_of({position, sent_at(position).value_or(no_block)});
    all = {all.bytes + one.bytes, all.room + one.room, all.blocks + one.blocks};
  }
  return all;
}

bool Ring::committed(const Metadata& metadata, State state, std::size_t offset) noexcept {
  const std::optional<Location> block = metadata.locate(offset);
  for (auto index = static_cast<std::uint32_t>(state.tag() % first_channels);
       block && index < metadata.channels_used(); index += first_channels) {
    if (Ring{metadata, index}.has_committed(state, block->state)) return true;
  }
  return false;
}

// The tag has the low bits of the position, and the head supplies the rest.
bool Ring::has_committed(State state, const StateWord* word) const noexcept {
  const std::uint64_t head = channel_.head.get();
  const std::uint64_t saved = std::min(first_unsaved() - head, segment_limit * ring_size);
  for (std::uint64_t ahead = (state.tag() - tag(head)) / first_channels % tagged_positions;
       ahead < saved + ring_size; ahead += tagged_positions) {
    const std::optional<MessageBlock> last =
        last_part(metadata_, sent_at(head + ahead).value_or(no_block));
    if (last && last->location.state == word) return true;
  }
  return false;
}

}  // namespace pinyard::pool
