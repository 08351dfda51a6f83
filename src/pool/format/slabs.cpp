#include "pool/format/slabs.hpp"

#include "pool/format/pending.hpp"

namespace pinyard::pool {
namespace {

bool is_free_word(const StateWord& word) noexcept { return load_state(word).is_free(); }

void add_to(Field<Unit>& count, Unit units) noexcept { count.set(count.get() + units); }

}  // namespace

bool has_free_block(const Metadata& metadata, const Span& span) noexcept {
  return std::ranges::any_of(metadata.words(span), is_free_word);
}

void Slabs::reindex() noexcept {
  Header& header = metadata_.header();
  auto& units_of_class = metadata_.extension().units_of_class;
  header.units_owned.set(0);
  for (Field<Unit>& first : header.partial_slabs) first.set(no_unit);
  for (Field<Unit>& units : units_of_class) units.set(0);
  const PendingSet pending{metadata_};
  for (std::uint32_t index = 0; index < metadata_.slots().size(); ++index) {
    ThreadSlot& slot = metadata_.all_slots()[index];
    slot.first_slab.store(no_unit, std::memory_order_relaxed);
    if ((slot.holder.load() & slot_abandoned) != 0) pending.add(PendingSet::Kind::slot, index);
  }
  (void)metadata_.for_each_span([&](const Span& span) {
    if (span.is_free()) return;
    metadata_.record(span.start).retains.set(0);
    if (span.has_class()) add_to(units_of_class[span.size_class()], span.length);
    if (span.owner != 0) {
      spans_.push(slot_of(span.owner).first_slab, span.start);
      add_to(header.units_owned, span.length);
    } else {
      metadata_.record(span.start).previous.set(span.start);
      if (has_free_block(metadata_, span)) pending.add(PendingSet::Kind::span, span.start);
    }
  });
}

std::optional<Span> Slabs::carve(unsigned size_class, SpanRequest request) noexcept {
  request.kind = Span::kind_of(size_class);
  const std::optional<Span> slab = spans_.carve(request);
  if (slab) add_to(metadata_.extension().units_of_class[size_class], slab->length);
  return slab;
}

std::optional<Span> Slabs::first_partial(unsigned size_class) noexcept {
  const Unit first = metadata_.header().partial_slabs[size_class].get();
  if (first == no_unit) return std::nullopt;
  const std::optional<Span> slab = metadata_.span_at(first);
  if (slab && slab->kind == Span::kind_of(size_class) && slab->owner == 0 &&
      metadata_.record(first).previous.get() == no_unit) {
    return slab;
  }
  spans_.note_damage();
  return std::nullopt;
}

void Slabs::own(const Span& slab, std::uint16_t owner) noexcept {
  unlist(slab);
  ThreadSlot& slot = slot_of(owner);
  if ((slot.holder.load(std::memory_order_relaxed) & slot_owns_slabs) == 0) {
    slot.first_slab.store(no_unit, std::memory_order_relaxed);
    slot.holder.fetch_or(slot_owns_slabs);
  }
  metadata_.record(slab.start).head.set(Span{slab.start, slab.length, slab.kind, owner}.head());
  spans_.push(slot.first_slab, slab.start);
  add_to(metadata_.header().units_owned, slab.length);
}

void Slabs::disown(Span slab) noexcept {
  spans_.remove(slot_of(slab.owner).first_slab, slab.start);
  add_to(metadata_.header().units_owned, -slab.length);
  slab.owner = 0;
  // Whoever frees a block clears its word and then reads the owner. We do the reverse, so either we
  // see the free block, or that thread sees no owner and makes the slab pending.
  metadata_.record(slab.start).head.store(slab.head());
  settle(slab);
}

void Slabs::disown_all(std::uint16_t owner, Unit spared) noexcept {
  ThreadSlot& slot = slot_of(owner);
  if ((slot.holder.load(std::memory_order_relaxed) & slot_owns_slabs) == 0) return;
  for (;;) {
    Unit unit = slot.first_slab.load(std::memory_order_relaxed);
    if (unit == no_unit) break;
    if (unit == spared && (unit = metadata_.record(spared).next.get()) == no_unit) return;
    const std::optional<Span> slab = metadata_.span_at(unit);
    if (!slab || slab->owner != owner) return spans_.note_damage();
    disown(*slab);
  }
  slot.holder.fetch_and(~slot_owns_slabs);
}

void Slabs::settle(const Span& span) noexcept {
  if (metadata_.record(span.start).retains.get() != 0) {
    if (span.has_class()) unlist(span);
  } else if (std::ranges::all_of(metadata_.words(span), is_free_word)) {
    if (span.has_class()) {
      unlist(span);
      add_to(metadata_.extension().units_of_class[span.size_class()], -span.length);
    }
    spans_.release(span);
  } else if (!span.has_many_blocks()) {
    return;
  } else if (!has_free_block(metadata_, span)) {
    unlist(span);
  } else if (!is_listed(span)) {
    spans_.push(metadata_.header().partial_slabs[span.size_class()], span.start);
  }
}

ThreadSlot& Slabs::slot_of(std::uint16_t owner) const noexcept {
  return metadata_.all_slots()[owner - 1U];
}

bool Slabs::is_listed(const Span& slab) const noexcept {
  return metadata_.record(slab.start).previous.get() != slab.start;
}

void Slabs::unlist(const Span& slab) noexcept {
  if (is_listed(slab))
    spans_.remove(metadata_.header().partial_slabs[slab.size_class()], slab.start);
}

}  // namespace pinyard::pool
