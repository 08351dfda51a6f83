#include "pool/format/spans.hpp"

#include <bit>

namespace pinyard::pool {
namespace {

// Spans of one bin differ by a sixteenth at most, so a longer search gains little.
constexpr unsigned fits_compared = 8;

// Aligned blocks leave gaps that none of their kind fits, in any number. A search passes over this
// many in each bin, and looks at them all only if that finds nothing.
constexpr Unit misfits_at_first = 32;

SpanRequest request_of(const FitCount& count) noexcept {
  return {.length = count.length.get(),
          .alignment = std::size_t{1} << count.alignment_shift.get() % 64};
}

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
  header.fit_counts_made.set(0);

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
  if (request.length > free_units() && !request.uses_headroom) return std::nullopt;
  std::optional<Span> source = metadata_.geometry().heap == Heap::bump
                                   ? free_span_before(metadata_.geometry().units)
                                   : best_fit(request);
  if (!source || !fits(*source, request)) {
    return std::nullopt;
  }
  auto skipped = static_cast<Unit>(padding(*source, request));
  if (request.prefers_top) {
    const Span longest = longest_free_span();
    if (source->start <= longest.start && longest.length >= source->length) {
      source = longest;
      skipped = longest.length - request.length;
    }
  }
  if (request.spares_gaps && source->length / 2 >= request.length &&
      source->length >= metadata_.geometry().units / few_blocks) {
    if (const std::optional<Span> last = last_fit(request); last && last->start > source->start) {
      source = last;
      skipped = static_cast<Unit>(padding(*source, request));
    }
  }
  const Span before{source->start, skipped};
  const Span carved{before.end(), request.length, request.kind};
  const Span after{carved.end(), source->end() - carved.end()};

  // The records, and the bytes that the caller writes first, are seldom in the cache. Their misses
  // would otherwise come one after another.
  if (request.base != 0) {
    __builtin_prefetch(reinterpret_cast<void*>(request.base + metadata_.offset(carved)), 1);
  }
  __builtin_prefetch(metadata_.first_word(carved), 1);
  __builtin_prefetch(&metadata_.record(carved.end() - 1), 1);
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
  if (carved.has_many_blocks()) {
    for (Unit unit = carved.start; unit < carved.end(); ++unit) {
      metadata_.record(unit).start.set(carved.start);
    }
  }
  metadata_.record(carved.start).previous.set(carved.start);
  metadata_.record(carved.start).retains.set(0);
  write(carved);
  count_in_use(carved.length, 0);
  return carved;
}

Span Spans::release(Span span) noexcept {
  metadata_.note_freed(metadata_.offset(span), metadata_.geometry().bytes(span.length));
  made_room_ = true;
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
  if (length > available || length > span.length + free_units()) return false;
  if (length < span.length) {
    const Geometry& geometry = metadata_.geometry();
    metadata_.note_freed(geometry.bytes(span.start + length), geometry.bytes(span.length - length));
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
  made_room_ |= length < span.length;
  count_in_use(length, span.length);
  return true;
}

void Spans::push(std::atomic<Unit>& first, Unit start) noexcept {
  const Unit next = first.load(std::memory_order_relaxed);
  if (next < metadata_.geometry().units) metadata_.record(next).previous.set(start);
  metadata_.record(start).next.set(next);
  metadata_.record(start).previous.set(no_unit);
  first.store(start, std::memory_order_release);
}

void Spans::remove(std::atomic<Unit>& first, Unit start) noexcept {
  Record& record = metadata_.record(start);
  const Unit next = record.next.get();
  const Unit previous = record.previous.get();
  if (next < metadata_.geometry().units) metadata_.record(next).previous.set(previous);
  if (previous < metadata_.geometry().units) {
    metadata_.record(previous).next.set(next);
  } else {
    first.store(next, std::memory_order_release);
  }
  record.next.set(no_unit);  // This ends even a list that was scribbled into a ring.
  record.previous.set(start);
}

Span Spans::longest_free_span() const noexcept {
  const Geometry& geometry = metadata_.geometry();
  if (geometry.heap == Heap::bump) return free_span_before(geometry.units).value_or(Span{});
  const Header& header = metadata_.header();
  const auto last = std::find_if(header.bins.rbegin(), header.bins.rend(),
                                 [](const Field<Unit>& first) { return first.get() != no_unit; });
  return last == header.bins.rend() ? Span{} : free_span_at(last->get()).value_or(Span{});
}

// Among the last few spans of the chain.
std::optional<Span> Spans::last_fit(const SpanRequest& request) const noexcept {
  Unit end = metadata_.geometry().units;
  for (Unit step = 0; step < few_blocks && end != 0; ++step) {
    const std::optional<Span> span = metadata_.span_at(metadata_.record(end - 1).start.get());
    if (!span || span->end() != end) break;
    if (span->is_free() && fits(*span, request)) return span;
    end = span->start;
  }
  return std::nullopt;
}

Unit Spans::free_units() const noexcept {
  const Unit units = metadata_.room();
  return units - std::min(units, metadata_.header().units_in_use.get());
}

std::size_t Spans::padding(const Span& span, const SpanRequest& request) const noexcept {
  const std::uintptr_t address = request.base + metadata_.offset(span);
  return (-address & (request.alignment - 1)) >> metadata_.geometry().unit_shift;
}

bool Spans::fits(const Span& span, const SpanRequest& request) const noexcept {
  return padding(span, request) + request.length <= span.length;
}

// A search of every span happens once for a shape of request. From then on link() and unlink()
// count the spans that fit it, so its refusal takes no search.
std::optional<Span> Spans::best_fit(const SpanRequest& request) noexcept {
  bool gave_up = false;
  if (const std::optional<Span> span = search_bins(request, gave_up); span || !gave_up) return span;

  // A count is for offsets, which every member sees alike.
  const bool countable = request.base % request.alignment == 0;
  for (const FitCount& count : fit_counts()) {
    const SpanRequest counted = request_of(count);
    if (countable && count.spans.get() == 0 && counted.length <= request.length &&
        counted.alignment <= request.alignment) {
      return std::nullopt;
    }
  }
  const Unit fitting = move_fits_forward(request);
  if (countable && fitting == 0) {
    Field<std::uint32_t>& made = metadata_.header().fit_counts_made;
    auto& counts = metadata_.extension().fit_counts;
    FitCount& count = counts[made.get() % counts.size()];
    count.length.set(request.length);
    count.alignment_shift.set(static_cast<std::uint32_t>(std::countr_zero(request.alignment)));
    count.spans.set(0);
    made.set(made.get() + 1);
  }
  return search_bins(request, gave_up);
}

Unit Spans::move_fits_forward(const SpanRequest& request) noexcept {
  Unit fitting = 0;
  for (unsigned bin = bin_of(request.length); bin < bin_count; ++bin) {
    Field<Unit>& first = metadata_.header().bins[bin];
    Unit previous = no_unit;
    Unit steps = metadata_.geometry().units;  // ends a walk in a list that was scribbled on
    for (Unit unit = first.get(); unit != no_unit && steps-- != 0;) {
      const std::optional<Span> span = listed_in(bin, unit, previous);
      if (!span) return fitting;
      unit = metadata_.record(unit).next.get();
      fitting += fits(*span, request) ? 1 : 0;
      if (fits(*span, request) && previous != no_unit) {
        remove(first, span->start);
        push(first, span->start);
      } else {
        previous = span->start;
      }
    }
  }
  return fitting;
}

std::span<FitCount> Spans::fit_counts() const noexcept {
  const std::span<FitCount> all{metadata_.extension().fit_counts};
  return all.first(std::min<std::size_t>(metadata_.header().fit_counts_made.get(), all.size()));
}

void Spans::count_fits(const Span& span, int change) noexcept {
  for (FitCount& count : fit_counts()) {
    if (fits(span, request_of(count)))
      count.spans.set(count.spans.get() + static_cast<Unit>(change));
  }
}

// Checking the back link also rules out a ring.
std::optional<Span> Spans::listed_in(unsigned bin, Unit unit, Unit previous) noexcept {
  const std::optional<Span> span = free_span_at(unit);
  if (span && bin_of(span->length) == bin && metadata_.record(unit).previous.get() == previous) {
    return span;
  }
  damaged_ = true;
  return std::nullopt;
}

std::optional<Span> Spans::search_bins(const SpanRequest& request, bool& gave_up) noexcept {
  const Header& header = metadata_.header();
  for (unsigned bin = bin_of(request.length); bin < bin_count && !damaged_;) {
    const std::uint64_t filled = header.filled_bins[bin / 64].get() >> bin % 64;
    if (filled == 0) {
      bin = (bin / 64 + 1) * 64;
      continue;
    }
    bin += static_cast<unsigned>(std::countr_zero(filled));
    if (const std::optional<Span> span = best_in_bin(bin++, request, gave_up)) {
      return span;
    }
  }
  return std::nullopt;
}

std::optional<Span> Spans::best_in_bin(unsigned bin, const SpanRequest& request,
                                       bool& gave_up) noexcept {
  Unit misfits = misfits_at_first;
  std::optional<Span> best;
  unsigned compared = 0;
  Unit previous = no_unit;
  for (Unit unit = metadata_.header().bins[bin].get();
       unit != no_unit && compared < fits_compared;) {
    const std::optional<Span> span = listed_in(bin, unit, previous);
    if (!span) return std::nullopt;
    if (fits(*span, request) && (!best || span->length < best->length)) {
      best = span;
    }
    if (best ? best->length == request.length || bin < 32 : --misfits == 0) {
      gave_up = !best;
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
  push(header.bins[bin], span.start);
  count_fits(span, 1);
  Field<std::uint64_t>& filled = header.filled_bins[bin / 64];
  filled.set(filled.get() | std::uint64_t{1} << bin % 64);
}

void Spans::unlink(const Span& span) noexcept {
  Header& header = metadata_.header();
  const unsigned bin = bin_of(span.length);
  remove(header.bins[bin], span.start);
  count_fits(span, -1);
  if (header.bins[bin].get() == no_unit) {
    Field<std::uint64_t>& filled = header.filled_bins[bin / 64];
    filled.set(filled.get() & ~(std::uint64_t{1} << bin % 64));
  }
}

void Spans::count_in_use(Unit gained, Unit lost) noexcept {
  Field<std::uint32_t>& in_use = metadata_.header().units_in_use;
  in_use.set(in_use.get() + gained - lost);
}

}  // namespace pinyard::pool
