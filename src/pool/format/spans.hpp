// The range heap under every pool: cuts spans out of the free ones, and joins them again.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "pool/format/metadata.hpp"

namespace pinyard::pool {

// Lengths below 32 have a bin each; then there are 16 for each doubling.
constexpr unsigned bin_of(Unit length) noexcept {
  const auto step = static_cast<unsigned>(27 - std::countl_zero(length | 16));
  return 16 * step + (length >> step);
}

// A pool is made for a few blocks if it holds no more than this many.
inline constexpr Unit few_blocks = 32;

struct SpanRequest {
  Unit length = 0;
  std::uint16_t kind = Span::exact;
  std::size_t alignment = 1;  // of base + offset, in bytes
  std::uintptr_t base = 0;
  bool prefers_top = false;  // gathers short spans that live long, lest they split the free ones
  bool uses_headroom = false;
  bool spares_gaps = false;  // a short span keeps out of the place of one of a few large blocks
};

// Use it only with the pool's lock held. Each change to the chain is one store of a head, and what
// that store makes reachable is written first: a death leaves a whole chain, and reindex() mends
// the rest. A head that drops out of the chain always says "free".
class Spans {
 public:
  explicit Spans(const Metadata& metadata) noexcept : metadata_(metadata) {}

  // Makes the extent one free span.
  void format() noexcept;

  // Rebuilds the index of free spans from the chain.
  void reindex() noexcept;

  // The new span has no owner, is in no list, and its words are all free.
  std::optional<Span> carve(const SpanRequest& request) noexcept;

  // The span's words must all be free. Returns the free span that now holds it.
  Span release(Span span) noexcept;

  // Grows or shrinks an exact span where it lies, if there is room.
  bool resize(Span span, Unit length) noexcept;

  // The lists of spans, whose first entry is in `first`.
  void push(std::atomic<Unit>& first, Unit start) noexcept;
  void remove(std::atomic<Unit>& first, Unit start) noexcept;

  // Visits at least those that have so many bytes, in no order.
  template <class Visit>
  void for_each_free_span(std::size_t bytes, Visit visit) noexcept {
    const auto length = static_cast<Unit>(metadata_.geometry().units_for(bytes));
    for (unsigned bin = bin_of(length); bin < bin_count; ++bin) {
      Unit previous = no_unit;
      for (Unit unit = metadata_.header().bins[bin].get(); unit != no_unit;) {
        const std::optional<Span> span = listed_in(bin, unit, previous);
        if (!span) return;
        visit(*span);
        previous = std::exchange(unit, metadata_.record(unit).next.get());
      }
    }
  }

  // Short of the truth by a sixteenth at most.
  [[nodiscard]] Unit longest_free() const noexcept {
    return std::min(longest_free_span().length, free_units());
  }
  [[nodiscard]] Unit free_units() const noexcept;  // without the headroom

  [[nodiscard]] const Metadata& metadata() const noexcept { return metadata_; }

  // Whether anything was freed, for which an allocation may be waiting.
  [[nodiscard]] bool made_room() const noexcept { return made_room_; }
  void note_room() noexcept { made_room_ = true; }

  // Whether anything that was read contradicted the rest. What it led to was left alone.
  [[nodiscard]] bool damaged() const noexcept { return damaged_; }
  void note_damage() noexcept { damaged_ = true; }

 private:
  [[nodiscard]] std::size_t padding(const Span& span, const SpanRequest& request) const noexcept;
  [[nodiscard]] bool fits(const Span& span, const SpanRequest& request) const noexcept;
  std::optional<Span> best_fit(const SpanRequest& request) noexcept;
  std::optional<Span> search_bins(const SpanRequest& request, bool& gave_up) noexcept;
  std::optional<Span> best_in_bin(unsigned bin, const SpanRequest& request, bool& gave_up) noexcept;
  std::optional<Span> listed_in(unsigned bin, Unit unit, Unit previous) noexcept;
  Unit move_fits_forward(const SpanRequest& request) noexcept;
  [[nodiscard]] Span longest_free_span() const noexcept;
  [[nodiscard]] std::optional<Span> last_fit(const SpanRequest& request) const noexcept;
  [[nodiscard]] std::span<FitCount> fit_counts() const noexcept;
  void count_fits(const Span& span, int change) noexcept;
  [[nodiscard]] std::optional<Span> free_span_at(Unit start) const noexcept;
  [[nodiscard]] std::optional<Span> free_span_before(Unit end) const noexcept;
  void write(const Span& span) noexcept;
  void link(const Span& span) noexcept;
  void unlink(const Span& span) noexcept;
  void count_in_use(Unit gained, Unit lost) noexcept;

  const Metadata& metadata_;
  bool damaged_ = false;
  bool made_room_ = false;
};

}  // namespace pinyard::pool
