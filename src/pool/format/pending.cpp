#include "pool/format/pending.hpp"

#include <bit>

namespace pinyard::pool {

void PendingSet::add(Kind kind, std::uint32_t index) const noexcept {
  const Geometry& geometry = metadata_.geometry();
  if (kind != Kind::span) index += geometry.units;
  if (kind == Kind::slot) index += geometry.references;
  // Every level, even above a bit that is set: whoever set it may have died.
  for (unsigned level = 0; level < geometry.pending_levels; ++level, index /= 64) set(level, index);
}

std::optional<PendingSet::Entry> PendingSet::take() const noexcept {
  const Geometry& geometry = metadata_.geometry();
  const unsigned top = geometry.pending_levels - 1;
  std::uint32_t word = 0;
  for (unsigned level = top;;) {
    const Field<std::uint64_t>& bits = metadata_.pending(level)[word];
    const std::uint64_t seen = bits.load();
    if (seen == 0) {
      if (level == top) return std::nullopt;
      // Pairs with add(): either it sees the bit clear, or we see what it set below.
      clear(++level, word);
      if (bits.load() != 0) set(level, word);
      word /= 64;
      continue;
    }
    const std::uint32_t bit = 64 * word + static_cast<std::uint32_t>(std::countr_zero(seen));
    if (bit >= geometry.pending_bits[level]) {
      clear(level, bit);
    } else if (level == 0) {
      clear(level, bit);
      return entry_of(bit);
    } else {
      word = bit;
      --level;
    }
  }
}

PendingSet::Entry PendingSet::entry_of(std::uint32_t leaf) const noexcept {
  const Geometry& geometry = metadata_.geometry();
  if (leaf < geometry.units) return {Kind::span, leaf};
  leaf -= geometry.units;
  if (leaf < geometry.references) return {Kind::reference, leaf};
  return {Kind::slot, leaf - geometry.references};
}

void PendingSet::set(unsigned level, std::uint32_t bit) const noexcept {
  Field<std::uint64_t>& word = metadata_.pending(level)[bit / 64];
  const std::uint64_t mask = std::uint64_t{1} << bit % 64;
  if ((word.load() & mask) == 0) word.fetch_or(mask);
}

void PendingSet::clear(unsigned level, std::uint32_t bit) const noexcept {
  metadata_.pending(level)[bit / 64].fetch_and(~(std::uint64_t{1} << bit % 64));
}

}  // namespace pinyard::pool
