#include "pool/format/layout.hpp"

#include <algorithm>
#include <bit>

#include "base/arithmetic.hpp"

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

}  // namespace

Geometry::Geometry(std::size_t capacity, Heap heap_kind, Memory memory) noexcept
    : heap(heap_kind),
      unit_shift(unit_shift_for(capacity, heap_kind, memory)),
      units(static_cast<Unit>(capacity >> unit_shift)),
      slots(scaled(capacity >> 16, slot_limit)),
      channels(scaled(capacity >> 17, channel_limit)) {
  std::size_t end = 0;
  const auto table = [&end](std::size_t size) {
    return std::exchange(end, align_up(end + size, 4 * KiB));
  };
  table(sizeof(Header) + slots * sizeof(ThreadSlot));
  members_offset = table(member_limit * sizeof(Member));
  channels_offset = table(channels * sizeof(Channel));
  records_offset = table(units * sizeof(Record));
  for (std::size_t index = 0; index < words_per_unit.size(); ++index) {
    const bool needed = index == 0 || heap == Heap::slab;
    words_offsets[index] = table(needed ? units * words_per_unit[index] * sizeof(StateWord) : 0);
  }
  metadata_size = end;
  extent_offset = align_up(end, capacity < 2 * MiB ? 64 * KiB : 2 * MiB);
  extension_offset = extent_offset + align_up(this->capacity(), 4 * KiB);

  end = 0;
  table(sizeof(Extension));
  extension_size = end;
}

}  // namespace pinyard::pool
