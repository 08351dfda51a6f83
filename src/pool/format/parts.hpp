// A message of several blocks is a chain through their state words. Only the last block has a
// holder, or is queued, and the others belong to whoever has that. So one write moves them all.
//
// A sender links them from the last to the first, and a taker holds them from the first to the
// last. Wherever either dies, what is still linked leads to a block of its own.
#pragma once

#include <cstddef>
#include <optional>
#include <utility>

#include "base/failure.hpp"
#include "pool/format/metadata.hpp"

namespace pinyard::pool {

inline constexpr std::size_t most_parts = 65536;

inline Result<void> check_part_count(std::size_t count) noexcept {
  if (count <= most_parts) return {};
  return fail(Errc::invalid, "a message has at most ", most_parts, " parts, not ", count);
}

struct MessageBlock {
  Location location;
  State state;

  [[nodiscard]] std::size_t size() const noexcept { return state.size(location.room); }
};

// Parts often share a slab, and then one leads to the next without a look at the records.
inline bool move_within_slab(const Metadata& metadata, Location& block,
                             std::size_t offset) noexcept {
  const std::size_t last = metadata.geometry().bytes(block.span.length) - block.room;
  if (block.reference != no_reference || !block.span.has_class() ||
      offset - metadata.offset(block.span) > last) {
    return false;
  }
  const auto distance = static_cast<std::int32_t>(offset - block.offset);
  const auto room = static_cast<std::int32_t>(block.room);
  if (distance % room != 0) return false;
  block.state += distance / room;
  block.offset = offset;
  return true;
}

// Visits each block of the message that starts at this offset, and returns the last. Nothing if the
// chain breaks off, as it may while another member takes the message.
template <class Visit>
std::optional<MessageBlock> for_each_part(const Metadata& metadata, std::size_t offset,
                                          Visit&& visit) {
  for (std::size_t count = 0; const std::optional<Location> location = metadata.locate(offset);) {
    MessageBlock part{*location, free_state};
    do {
      part.state = load_state(*part.location.state);
      visit(std::as_const(part));
      if (!part.state.is_part()) return part;
      if (++count == most_parts) return std::nullopt;
      offset = part.state.next_part();
    } while (move_within_slab(metadata, part.location, offset));
  }
  return std::nullopt;
}

inline std::optional<MessageBlock> last_part(const Metadata& metadata,
                                             std::size_t offset) noexcept {
  return for_each_part(metadata, offset, [](const MessageBlock&) {});
}

// Call it before a state word comes to name the member.
inline void mark_card_of(const Metadata& metadata, const Location& block,
                         MemberId member) noexcept {
  const Geometry& geometry = metadata.geometry();
  metadata.mark_card(member, block.reference == no_reference
                                 ? geometry.card_of_unit(block.span.start)
                                 : geometry.card_of_reference(block.reference));
}

}  // namespace pinyard::pool
