// Who has each slab. A slab is in the list of the thread slot that owns it; or has no owner and a
// free block, and is in the partial list of its class; or has no owner and is full, and is in none.
#pragma once

#include "pool/format/spans.hpp"

namespace pinyard::pool {

// Use it only with the pool's lock held. The heads name the owners, and the lists are derived.
class Slabs {
 public:
  explicit Slabs(Spans& spans) noexcept : spans_(spans), metadata_(spans.metadata()) {}

  // After Spans::reindex(). What has no owner and a free block becomes pending.
  void reindex() noexcept;

  std::optional<Span> carve(unsigned size_class, SpanRequest request) noexcept;
  std::optional<Span> first_partial(unsigned size_class) noexcept;

  void own(const Span& slab, std::uint16_t owner) noexcept;

  // The owner must be unable to allocate from it, or put its blocks in a stack.
  void disown(Span slab) noexcept;

  // Does that to all of a slot's slabs, but the one that starts at `spared`.
  void disown_all(std::uint16_t owner, Unit spared = no_unit) noexcept;

  // For any span that has no owner: releases it if its blocks are all free and nothing retains it,
  // and otherwise sees that it is in the right list.
  void settle(const Span& span) noexcept;

 private:
  [[nodiscard]] ThreadSlot& slot_of(std::uint16_t owner) const noexcept;
  [[nodiscard]] bool is_listed(const Span& slab) const noexcept;
  void unlist(const Span& slab) noexcept;

  Spans& spans_;
  const Metadata& metadata_;
};

[[nodiscard]] bool has_free_block(const Metadata& metadata, const Span& span) noexcept;

}  // namespace pinyard::pool
