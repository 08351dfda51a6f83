// The references to cloned blocks. Each has a state word like a block's, so it is held, sent, given
// and reclaimed as a block is. The block's own word then has no holder, and counts its references.
//
// The links are authoritative. The counts and the list of vacant entries are rebuilt after a death,
// and a link to a block that has no count is dropped then.
#pragma once

#include "pool/format/spans.hpp"

namespace pinyard::pool {

// Use it only with the pool's lock held.
class References {
 public:
  explicit References(Spans& spans) noexcept : spans_(spans), metadata_(spans.metadata()) {}

  // After Slabs::reindex().
  void reindex() noexcept;

  // A new reference to the block, in this state. If it is the first, it replaces the block's
  // holder. Nothing if the table is full.
  std::optional<std::uint32_t> add(const Location& block, State state) noexcept;

  // A reference that keeps a whole span from being reused, whatever becomes of its blocks.
  // reclaim_dead() ends it once no borrower views the span.
  std::optional<std::uint32_t> retain(const Span& span) noexcept;

  // Removes a reference if its word is free. Returns the block's size if that was its last.
  std::size_t release_reference(std::uint32_t index) noexcept;

  // Undoes the cloning of a block that has only this reference, whose holder then has the block.
  void dissolve(std::uint32_t index, const Location& block) noexcept;

 private:
  std::optional<std::uint32_t> link(std::uint64_t link, State state) noexcept;
  std::optional<std::uint32_t> take_vacant() noexcept;
  void vacate(std::uint32_t index) noexcept;

  Spans& spans_;
  const Metadata& metadata_;
};

std::optional<Span> retained_by(const Metadata& metadata, const Reference& reference) noexcept;

// The cloned block that a reference links to.
std::optional<Location> target_of(const Metadata& metadata, const Reference& reference) noexcept;

}  // namespace pinyard::pool
