#include "pool/alloc/trim.hpp"

#include <algorithm>

#include "pool/backing/space.hpp"

namespace pinyard::pool {
namespace {

Range whole_pages_in(Range range) noexcept {
  const std::uintptr_t begin = align_up(range.begin, os::page_size());
  return {begin, std::max(begin, align_down(range.end, os::page_size()))};
}

}  // namespace

// Tells each member's Collapser that huge pages have been split.
Trim::~Trim() {
  if (given_ != 0) metadata_.header().trim_count.fetch_add(1);
}

void Trim::give_back(const Span& span, Range part) noexcept {
  const Geometry& geometry = metadata_.geometry();
  const std::size_t zone_size = geometry.zone_size();
  for (std::size_t begin = part.begin; begin < part.end;) {
    std::size_t zone = begin / zone_size;
    while (zone * zone_size < part.end && !pins_.is_pinned(zone)) ++zone;
    give_back_extent(
        {core_.base() + begin, core_.base() + std::clamp(zone * zone_size, begin, part.end)});
    begin = (zone + 1) * zone_size;
  }

  // The span's first and last record are in use; all its words are zero.
  const Range units{part.begin >> geometry.unit_shift, part.end >> geometry.unit_shift};
  const Range inner = units.intersection({span.start + 1, span.end() - 1});
  if (!inner.empty()) {
    give_back_metadata(Range::of(&metadata_.record(static_cast<Unit>(inner.begin)),
                                 inner.size() * sizeof(Record)));
  }
  const std::size_t tables = geometry.heap == Heap::slab ? words_per_unit.size() : 1;
  for (std::size_t table = 0; table < tables; ++table) {
    const std::size_t stride = words_per_unit[table] * sizeof(StateWord);
    const std::byte* words = metadata_.base() + geometry.words_offsets[table];
    give_back_metadata(Range::of(words + units.begin * stride, units.size() * stride));
  }
  const auto leaves = reinterpret_cast<std::uintptr_t>(metadata_.pending(0));
  give_back_metadata({leaves + divide_up(units.begin, 8), leaves + units.end / 8});
}

void Trim::give_back_all() noexcept {
  (void)metadata_.for_each_span([&](const Span& span) {
    if (!span.is_free()) return;
    give_back(span, Range::of(metadata_.offset(span), metadata_.geometry().bytes(span.length)));
  });
}

void Trim::give_back_extent(Range range) noexcept {
  const Range pages = whole_pages_in(range);
  const std::size_t resident = resident_bytes(pages);
  if (!pages.empty() && give_back_storage(pages)) given_ += resident;
}

void Trim::give_back_metadata(Range range) noexcept {
  const Range pages = whole_pages_in(range);
  if (pages.empty()) return;
  if (core_.is_shared()) {
    give_back_storage(pages);
  } else {
    (void)::madvise(pages.pointer(), pages.size(), MADV_DONTNEED);
  }
}

bool Trim::give_back_storage(Range pages) noexcept {
  return core_.resources().storage.give_back(pages.begin - core_.region().base, pages.size()) != 0;
}

}  // namespace pinyard::pool
