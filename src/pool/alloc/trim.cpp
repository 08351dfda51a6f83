#include "pool/alloc/trim.hpp"

#include <algorithm>

#include "pool/backing/space.hpp"

namespace pinyard::pool {
namespace {

Range whole_pages_in(Range range) noexcept {
  const std::uintptr_t begin = align_up(range.begin, os::page_size());
  return {begin, std::max(begin, align_down(range.end, os::page_size()))};
}

class Trim {
 public:
  explicit Trim(Core& core) noexcept
      : core_(core),
        metadata_(core.metadata()),
        storage_(core.resources().storage),
        pins_(core.membership()) {}

  void give_back(const Span& span) noexcept {
    const std::size_t zone_size = metadata_.geometry().zone_size();
    const std::size_t end = metadata_.geometry().bytes(span.end());
    for (std::size_t begin = metadata_.offset(span); begin < end;) {
      std::size_t zone = begin / zone_size;
      while (zone * zone_size < end && !pins_.is_pinned(zone)) ++zone;
      give_back_extent(
          {core_.base() + begin, core_.base() + std::clamp(zone * zone_size, begin, end)});
      begin = (zone + 1) * zone_size;
    }
    // The first and the last record are in use; all the words are zero.
    if (span.length > 2) {
      give_back_metadata(
          Range::of(&metadata_.record(span.start + 1), (span.length - 2) * sizeof(Record)));
    }
    const std::size_t tables = metadata_.geometry().heap == Heap::slab ? words_per_unit.size() : 1;
    for (std::size_t table = 0; table < tables; ++table) {
      const std::size_t stride = words_per_unit[table] * sizeof(StateWord);
      const std::byte* words = metadata_.base() + metadata_.geometry().words_offsets[table];
      give_back_metadata(Range::of(words + span.start * stride, span.length * stride));
    }
    const auto leaves = reinterpret_cast<std::uintptr_t>(metadata_.pending(0));
    give_back_metadata({leaves + divide_up(span.start, 8), leaves + span.end() / 8});
  }

  [[nodiscard]] std::size_t given() const noexcept { return given_; }

 private:
  void give_back_extent(Range range) noexcept {
    const Range pages = whole_pages_in(range);
    const std::size_t resident = resident_bytes(pages);
    if (!pages.empty() && give_back_storage(pages)) given_ += resident;
  }

  void give_back_metadata(Range range) noexcept {
    const Range pages = whole_pages_in(range);
    if (pages.empty()) return;
    if (core_.is_shared()) {
      give_back_storage(pages);
    } else {
      (void)::madvise(pages.pointer(), pages.size(), MADV_DONTNEED);
    }
  }

  bool give_back_storage(Range pages) noexcept {
    return storage_.give_back(pages.begin - core_.region().base, pages.size()) != 0;
  }

  Core& core_;
  const Metadata& metadata_;
  Storage& storage_;
  PinFreeze pins_;
  std::size_t given_ = 0;
};

}  // namespace

std::size_t give_back_free_pages(Core& core, const PoolLock& lock) noexcept {
  Trim trim{core};
  (void)lock.metadata().for_each_span([&](const Span& span) {
    if (span.is_free()) trim.give_back(span);
  });
  lock.metadata().header().trim_count.fetch_add(1);
  return trim.given();
}

}  // namespace pinyard::pool
