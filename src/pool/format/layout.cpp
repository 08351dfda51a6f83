#include "pool/format/layout.hpp"

#include <algorithm>
#include <bit>

#include "base/arithmetic.hpp"
#include "pool/format/channel_layout.hpp"

namespace pinyard::pool {
namespace {

// Without slabs every block is a span, so the unit is as small as 2^20 records allow.
unsigned unit_shift_for(std::size_t capacity, Heap heap, Memory memory) noexcept {
  if (heap == Heap::slab) {
    return slab_unit_shift;
  }
  const auto needed = static_cast<unsigned>(64 - std::countl_zero((capacity - 1) >> 20));
  // Code for a GPU counts on the 256-byte alignment that its driver gives.
  const bool on_gpu = memory != Memory::host && memory != Memory::mmio;
  return std::clamp(needed, on_gpu ? 8U : 6U, slab_unit_shift);
}

std::uint32_t scaled(std::size_t count, std::uint32_t limit) noexcept {
  return static_cast<std::uint32_t>(std::clamp<std::size_t>(count, 16, limit));
}

// Both tables grow more slowly in a large pool, lest they take much of a file that is reserved.
std::uint32_t channels_for(std::size_t capacity) noexcept {
  return std::max(scaled(capacity >> 17, first_channels), scaled(capacity >> 20, channel_limit));
}

std::uint32_t segments_for(std::size_t capacity) noexcept {
  return std::max(scaled(capacity >> 16, 1024), scaled(capacity >> 18, segment_limit));
}

// Their offsets lie beyond the extent, and must fit in a ticket.
std::uint32_t references_for(std::size_t capacity) noexcept {
  const std::size_t wanted = std::clamp<std::size_t>(capacity >> 8, 8192, 1 << 24);
  return static_cast<std::uint32_t>(
      std::min(wanted, (largest_pool - capacity) / detail::block_grain));
}

unsigned card_shift_for(std::uint32_t count, std::uint32_t most_cards) noexcept {
  return std::max(6U, static_cast<unsigned>(32 - std::countl_zero(count / most_cards)));
}

}  // namespace

Geometry::Geometry(std::size_t capacity, Heap heap_kind, Memory memory) noexcept
    : heap(heap_kind),
      unit_shift(unit_shift_for(capacity, heap_kind, memory)),
      units(static_cast<Unit>(capacity >> unit_shift)),
      slots(scaled(capacity >> 16, slot_limit)),
      channels(channels_for(capacity)),
      segments(segments_for(capacity)),
      references(references_for(capacity)),
      card_shift(card_shift_for(units, 4096)),
      reference_card_shift(card_shift_for(references, references <= 16384 ? 32 : 2048)),
      unit_cards(card_of_unit(units) + 1),
      card_words(card_of_reference(references) / 64 + 1) {
  std::size_t end = 0;
  const auto table = [&end](std::size_t size) {
    return std::exchange(end, align_up(end + size, 4 * KiB));
  };
  table(sizeof(Header) + slots * sizeof(ThreadSlot));
  members_offset = table(member_limit * sizeof(Member));
  channels_offset = table(std::min(channels, first_channels) * sizeof(Channel));
  records_offset = table(units * sizeof(Record));
  for (std::size_t index = 0; index < words_per_unit.size(); ++index) {
    const bool needed = index == 0 || heap == Heap::slab;
    words_offsets[index] = table(needed ? units * words_per_unit[index] * sizeof(StateWord) : 0);
  }
  metadata_size = end;
  extent_offset = align_up(end, capacity < 2 * MiB ? 64 * KiB : 2 * MiB);
  extension_offset = extent_offset + align_up(this->capacity(), 4 * KiB);

  end = 0;
  // The upper levels of the pending set share the first page, and the leaves have their own.
  std::size_t first_table = align_up(sizeof(Extension), cache_line);
  for (std::uint32_t bits = units + references + slots; bits > 1; bits = (bits + 63) / 64) {
    pending_bits[pending_levels] = bits;
    pending_offsets[pending_levels] = first_table;
    if (pending_levels++ != 0) first_table += align_up(divide_up(bits, 8), cache_line);
  }
  table(first_table);
  pending_offsets[0] = table(divide_up(pending_bits[0], 8));
  cards_offset = table(std::size_t{member_limit} * card_words * sizeof(std::uint64_t));
  references_offset = table(references * sizeof(Reference));
  name_offset = table(sizeof(PoolName));
  borrower_rows = static_cast<std::uint32_t>(std::clamp<std::size_t>(capacity >> 14, 1024, 65536));
  borrowers_offset = table(sizeof(BorrowerTable) + borrower_rows * sizeof(BorrowerRow));

  format_3_offset = table(sizeof(ChannelHeader));
  receivers_offset = table(channels * sizeof(MemberBits));
  more_channels_offset = table((channels - std::min(channels, first_channels)) * sizeof(Channel));
  freed_at_offset = table(chunks() * sizeof(std::uint32_t));
  segment_keys_offset = table(segments * sizeof(std::uint64_t));
  segments_offset = table(segments * sizeof(Cells));
  extension_size = end;
}

}  // namespace pinyard::pool
