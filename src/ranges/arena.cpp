#include "ranges/arena.hpp"

#include <algorithm>
#include <new>

namespace pinyard::ranges {

Arena::Arena(PayloadLayout payload) noexcept
    : alignment_(std::max(payload.alignment, alignof(Entry))),
      stride_((detail::payload_offset(payload.alignment) + payload.size + alignment_ - 1) /
              alignment_ * alignment_) {}

// Slabs start small, since many stores hold a handful of entries.
void Arena::add_slab() {
  const std::size_t count = std::size_t{8} << std::min<std::size_t>(slabs_, 6);
  auto* next = static_cast<std::byte*>(memory_.allocate(count * stride_, alignment_));
  ++slabs_;
  for (std::size_t i = 0; i < count; ++i, next += stride_) {
    spare_.push_back(*new (next) Entry);
  }
}

}  // namespace pinyard::ranges
