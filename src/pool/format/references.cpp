#include "pool/format/references.hpp"

#include "pool/format/pending.hpp"
#include "pool/format/slabs.hpp"

namespace pinyard::pool {

std::optional<Location> target_of(const Metadata& metadata, const Reference& reference) noexcept {
  const std::uint64_t offset = reference.link.get() ^ Reference::in_use;
  if (offset >= metadata.geometry().capacity()) return std::nullopt;
  const std::optional<Location> block = metadata.locate(offset);
  return block && load_state(*block->state).has_references() ? block : std::nullopt;
}

std::optional<Span> retained_by(const Metadata& metadata, const Reference& reference) noexcept {
  const std::uint64_t start = reference.link.get() ^ Reference::to_span;
  if (start >= metadata.geometry().units) return std::nullopt;
  const std::optional<Span> span = metadata.span_at(static_cast<Unit>(start));
  return span && !span->is_free() ? span : std::nullopt;
}

void References::reindex() noexcept {
  const std::span<Reference> all = metadata_.references();
  metadata_.header().vacant_reference.set(0);
  for (std::uint32_t index = 0; index < all.size(); ++index) {
    if (const std::optional<Location> block = target_of(metadata_, all[index])) {
      store_state(*block->state, load_state(*block->state).with_references(0));
    } else if (const std::optional<Span> span = retained_by(metadata_, all[index])) {
      ++metadata_.record(span->start).retains;
    } else {
      vacate(index);
    }
  }
  for (std::uint32_t index = 0; index < all.size(); ++index) {
    if (const std::optional<Location> block = target_of(metadata_, all[index])) {
      const State state = load_state(*block->state);
      store_state(*block->state, state.with_references(state.tag() + 1));
    }
    if ((all[index].link.get() & Reference::in_use) != 0 &&
        load_state(all[index].state).is_free()) {
      PendingSet{metadata_}.add(PendingSet::Kind::reference, index);
    }
  }
}

std::optional<std::uint32_t> References::add(const Location& block, State state) noexcept {
  const std::optional<std::uint32_t> index = link(Reference::in_use | block.offset, state);
  if (!index) return std::nullopt;
  // For the first reference this is the commit: until now the block is its holder's.
  const State before = load_state(*block.state);
  store_state(*block.state, before.with_references(before.has_references() ? before.tag() + 1 : 1));
  return index;
}

std::optional<std::uint32_t> References::retain(const Span& span) noexcept {
  const std::optional<std::uint32_t> index =
      link(Reference::to_span | span.start, held_for_borrowers);
  if (!index) return std::nullopt;
  ++metadata_.record(span.start).retains;
  if (span.owner == 0) Slabs{spans_}.settle(span);
  return index;
}

std::size_t References::release_reference(std::uint32_t index) noexcept {
  if (index >= metadata_.references().size()) return 0;
  const Reference& reference = metadata_.all_references()[index];
  if (!load_state(reference.state).is_free()) return 0;
  if (const std::optional<Span> span = retained_by(metadata_, reference)) {
    vacate(index);
    --metadata_.record(span->start).retains;
    spans_.note_room();
    if (span->owner == 0) Slabs{spans_}.settle(*span);
    return 0;
  }
  const std::optional<Location> block = target_of(metadata_, reference);
  if (!block) return 0;
  const State state = load_state(*block->state);
  const bool last = state.tag() <= 1;
  // The block comes first, so that no death leaves a count without a link.
  store_state(*block->state, last ? free_state : state.with_references(state.tag() - 1));
  vacate(index);
  if (!last) return 0;
  spans_.note_room();
  if (block->span.owner == 0) Slabs{spans_}.settle(block->span);
  return state.size(block->room);
}

void References::dissolve(std::uint32_t index, const Location& block) noexcept {
  const State state = load_state(metadata_.all_references()[index].state);
  metadata_.mark_card(state.member(), metadata_.geometry().card_of_unit(block.span.start));
  store_state(*block.state, state);
  vacate(index);
}

std::optional<std::uint32_t> References::link(std::uint64_t link, State state) noexcept {
  const std::optional<std::uint32_t> index = take_vacant();
  if (!index) return std::nullopt;
  Reference& reference = metadata_.all_references()[*index];
  metadata_.mark_card(state.member(), metadata_.geometry().card_of_reference(*index));
  reference.link.set(link);
  store_state(reference.state, state);
  return index;
}

std::optional<std::uint32_t> References::take_vacant() noexcept {
  Header& header = metadata_.header();
  const std::span<Reference> used = metadata_.references();
  const std::uint32_t first = header.vacant_reference.get();
  if (first == 0) {
    if (used.size() == metadata_.geometry().references) return std::nullopt;
    header.references_used.set(static_cast<std::uint32_t>(used.size() + 1));
    return static_cast<std::uint32_t>(used.size());
  }
  if (first > used.size() || used[first - 1].link.get() > used.size()) {
    spans_.note_damage();
    return std::nullopt;
  }
  header.vacant_reference.set(static_cast<std::uint32_t>(used[first - 1].link.get()));
  return first - 1;
}

void References::vacate(std::uint32_t index) noexcept {
  Field<std::uint32_t>& first = metadata_.header().vacant_reference;
  Reference& reference = metadata_.all_references()[index];
  store_state(reference.state, free_state);
  reference.link.set(first.get());
  first.set(index + 1);
}

}  // namespace pinyard::pool
