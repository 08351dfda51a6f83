#include "ranges/arena.hpp"

#include <algorithm>
#include <new>

#include "base/arithmetic.hpp"

namespace pinyard::ranges {
namespace {

constexpr std::size_t word = sizeof(std::uint64_t);
constexpr std::size_t farthest_cold = UINT8_MAX * word;

}  // namespace

Arena::Arena(PayloadLayout payload) noexcept
    : alignment_(std::max(payload.alignment, cache_line)),
      stride_(align_up(detail::payload_offset(payload.alignment) + payload.size,
                       std::max(payload.alignment, alignof(Entry)))) {}

// A slab has the cold parts of its entries, and then their hot parts. The first is small, since
// many stores hold a handful of entries.
void Arena::add_slab() {
  const std::size_t count =
      std::min<std::size_t>(has_slab_ ? 48 : 8, (farthest_cold - sizeof(ColdEntry)) / stride_ + 1);
  const std::size_t cold_size = align_up(count * sizeof(ColdEntry), alignment_);
  auto* hot = static_cast<std::byte*>(memory_.allocate(cold_size + count * stride_, alignment_)) +
              cold_size;
  has_slab_ = true;
  std::byte* rest = hot - count * sizeof(ColdEntry);
  for (std::size_t i = 0; i < count; ++i, hot += stride_, rest += sizeof(ColdEntry)) {
    auto* entry = new (hot) Entry{.words_to_cold = static_cast<std::uint8_t>((hot - rest) / word)};
    (new (rest) ColdEntry)->hot = entry;
    spare_.push_back(*entry);
  }
}

}  // namespace pinyard::ranges
