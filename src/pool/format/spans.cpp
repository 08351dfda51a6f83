#include "pool/format/spans.hpp"

#include <bit>

namespace pinyard::pool {
namespace {

// Spans of one bin differ by a sixteenth at most, so a longer search gains little.
constexpr unsigned fits_compared = 8;

// Aligned blocks leave gaps that none of their kind fits, in any number. A search passes over this
// many in each bin, and looks at them all only if that finds nothing.
constexpr Unit misfits_at_first = 32;

}  // namespace

void Spans::format() noexcept {
  write({.length = metadata_.geometry().units});
  reindex();
}

void Spans::reindex() noexcept {
  Header& header = metadata_.header();
  for (Field<Unit>& bin : header.bins) {
    bin.set(no_unit);
  }
  for (Field<std::uint64_t>& filled : header.filled_bins) {
    filled.set(0);
  }
  forget_partials();

  Unit in_use = 0;
  Span run;  // the free spans since the last used one
  const auto end_run = [&] {
    if (run.length != 0) {
      write(run);
      link(run);
    }
    run = {};
  };
  damaged_ |= !metadata_.for_each_span([&](const Span& span) {
    if (span.is_free()) {
      run.start = span.start - run.length;
      run.length += span.length;
      return;
    }
    end_run();
    metadata_.record(span.end() - 1).start.set(span.start);
    in_use += span.length;
  });
  end_run();
  header.units_in_use.set(in_use);
}

std::optional<Span> Spans::carve(const SpanRequest& request) noexcept {
  const std::optional<Span> source = metadata_.geometry().heap == Heap::bump
                                         ? free_span_before(metadata_.geometry().units)
                                         : best_fit(request);
  if (!source || !fits(*source, request)) {
    return std::nullopt;
  }
  const Span before{source->start, static_cast<Unit>(padding(*source, request))};
  const Span carved{before.end(), request.length, request.kind, request.owner};
  const Span after{carved.end(), source->end() - carved.end()};

  unlink(*source);
  if (before.length != 0) {
    write({carved.start, source->end() - carved.start});
    write(before);
    link(before);
  }
  if (after.length != 0) {
    write(after);
    link(after);
  }
  if (carved.blocks() > 1) {
    for (Unit unit = carved.start; unit < carved.end(); ++unit) {
      metadata_.record(unit).start.set(carved.start);
    }
  }
  write(carved);
  count_in_use(carved.length, 0);
  return carved;
}

Span Spans::release(Span span) noexcept {
  count_in_use(0, span.length);
  Span joined{span.start, span.length};
  if (const std::optional<Span> after = free_span_at(span.end())) {
    unlink(*after);
    joined.length += after->length;
  }
  write(joined);
  if (const std::optional<Span> before = free_span_before(span.start)) {
    unlink(*before);
    joined = {before->start, before->length + joined.length};
    write(joined);
  }
  link(joined);
  return joined;
}

bool Spans::resize(Span span, Unit length) noexcept {
  const std::optional<Span> after = free_span_at(span.end());
  const Unit available = span.length + (after ? after->length : 0);
  if (length > available) {
    return false;
  }
  if (after) {
    unlink(*after);
  }
  // The free neighbour joins the span first, so that its head is out of the chain when the rest is
  // cut off again.
  write({span.start, available, Span::exact});
  if (length < available) {
    const Span rest{span.start + length, available - length};
    write(rest);
    link(rest);
    write({span.start, length, Span::exact});
  }
  count_in_use(length, span.length);
  return true;
}

void Spans::set_owner(Span span, std::uint16_t owner) noexcept {
  span.owner = owner;
  metadata_.record(span.start).head.set(span.head());
}

void Spans::forget_partials() noexcept {
  for (Field<Unit>& first : metadata_.header().partial_slabs) {
    first.set(no_unit);
  }
}

void Spans::push_partial(const Span& slab) noexcept {
  Field<Unit>& first = metadata_.header().partial_slabs[slab.size_class()];
  metadata_.record(slab.start).next.set(first.get());
  first.set(slab.start);
}

std::optional<Span> Spans::first_partial(unsigned size_class) noexcept {
  const Unit first = metadata_.header().partial_slabs[size_class].get();
  if (first == no_unit) {
    return std::nullopt;
  }
  const std::optional<Span> slab = metadata_.span_at(first);
  if (!slab || slab->kind != Span::kind_of(size_class) || slab->owner != 0) {
    damaged_ = true;
    return std::nullopt;
  }
  return slab;
}

void Spans::pop_partial(const Span& slab) noexcept {
  // Clearing the link ends even a list that was scribbled into a ring.
  Field<Unit>& next = metadata_.record(slab.start).next;
  metadata_.header().partial_slabs[slab.size_class()].set(next.get());
  next.set(no_unit);
}

Unit Spans::longest_free() const noexcept {
  const bool bump = metadata_.geometry().heap == Heap::bump;
  Unit longest = 0;
  (void)metadata_.for_each_span([&](const Span& span) {
    if (span.is_free() && (!bump || span.end() == metadata_.geometry().units)) {
      longest = std::max(longest, span.length);
    }
  });
  return longest;
}

std::size_t Spans::padding(const Span& span, const SpanRequest& request) const noexcept {
  const std::uintptr_t address = request.base + metadata_.offset(span);
  return (-address & (request.alignment - 1)) >> metadata_.geometry().unit_shift;
}

bool Spans::fits(const Span& span, const SpanRequest& request) const noexcept {
  return padding(span, request) + request.length <= span.length;
}

std::optional<Span> Spans::best_fit(const SpanRequest& request) noexcept {
  const std::optional<Span> span = search_bins(request, misfits_at_first);
  return span ? span : search_bins(request, no_unit);
}

std::optional<Span> Spans::search_bins(const SpanRequest& request, Unit misfits) noexcept {
  const Header& header = metadata_.header();
  for (unsigned bin = bin_of(request.length); bin < bin_count && !damaged_;) {
    const std::uint64_t filled = header.filled_bins[bin / 64].get() >> bin % 64;
    if (filled == 0) {
      bin = (bin / 64 + 1) * 64;
      continue;
    }
    bin += static_cast<unsigned>(std::countr_zero(filled));
    if (const std::optional<Span> span = best_in_bin(bin++, request, misfits)) {
      return span;
    }
  }
  return std::nullopt;
}

std::optional<Span> Spans::best_in_bin(unsigned bin, const SpanRequest& request,
                                       Unit misfits) noexcept {
  std::optional<Span> best;
  unsigned compared = 0;
  Unit previous = no_unit;
  for (Unit unit = metadata_.header().bins[bin].get();
       unit != no_unit && compared < fits_compared;) {
    // Checking the back link also rules out a ring.
    const std::optional<Span> span = free_span_at(unit);
    if (!span || bin_of(span->length) != bin || metadata_.record(unit).previous.get() != previous) {
      damaged_ = true;
      return std::nullopt;
    }
    if (fits(*span, request) && (!best || span->length < best->length)) {
      best = span;
    }
    if (best ? best->length == request.length || bin < 32 : --misfits == 0) {
      break;
    }
    compared += best ? 1U : 0U;
    previous = std::exchange(unit, metadata_.record(unit).next.get());
  }
  return best;
}

std::optional<Span> Spans::free_span_at(Unit start) const noexcept {
  const std::optional<Span> span = metadata_.span_at(start);
  return span && span->is_free() ? span : std::nullopt;
}

std::optional<Span> Spans::free_span_before(Unit end) const noexcept {
  if (end == 0) {
    return std::nullopt;
  }
  const std::optional<Span> span = free_span_at(metadata_.record(end - 1).start.get());
  return span && span->end() == end ? span : std::nullopt;
}

void Spans::write(const Span& span) noexcept {
  metadata_.record(span.end() - 1).start.set(span.start);
  metadata_.record(span.start).head.set(span.head());
}

void Spans::link(const Span& span) noexcept {
  Header& header = metadata_.header();
  const unsigned bin = bin_of(span.length);
  const Unit next = header.bins[bin].get();
  if (next < metadata_.geometry().units) {
    metadata_.record(next).previous.set(span.start);
  }
  metadata_.record(span.start).next.set(next);
  metadata_.record(span.start).previous.set(no_unit);
  header.bins[bin].set(span.start);
  Field<std::uint64_t>& filled = header.filled_bins[bin / 64];
  filled.set(filled.get() | std::uint64_t{1} << bin % 64);
}

void Spans::unlink(const Span& span) noexcept {
  Header& header = metadata_.header();
  const unsigned bin = bin_of(span.length);
  const Unit next = metadata_.record(span.start).next.get();
  const Unit previous = metadata_.record(span.start).previous.get();
  if (next < metadata_.geometry().units) {
    metadata_.record(next).previous.set(previous);
  }
  if (previous < metadata_.geometry().units) {
    metadata_.record(previous).next.set(next);
    return;
  }
  header.bins[bin].set(next);
  if (next == no_unit) {
    Field<std::uint64_t>& filled = header.filled_bins[bin / 64];
    filled.set(filled.get() & ~(std::uint64_t{1} << bin % 64));
  }
}

void Spans::count_in_use(Unit gained, Unit lost) noexcept {
  Field<std::uint32_t>& in_use = metadata_.header().units_in_use;
  in_use.set(in_use.get() + gained - lost);
}

}  // namespace pinyard::pool
