#include "watch/owned_ranges.hpp"

#include "base/failure.hpp"
#include "os/pages.hpp"
#include "watch/events/kernel.hpp"

namespace pinyard::watch {

Result<void> OwnedRanges::add(Range pages, RangeOwner& owner) {
  const Lock lock{mutex_};
  if (owned_.overlap(pages) != Overlap::none) {
    return fail(Errc::busy, "a pool or a Vouch already covers memory between ", Hex{pages.begin},
                " and ", Hex{pages.end});
  }
  if (by_end_.size() == RangeSet::capacity) {
    return fail(Errc::exhausted, "a process can have ", RangeSet::capacity,
                " pools and vouches at most");
  }
  by_end_.emplace(pages.end, Ownership{pages, &owner, ++serial_});
  PINYARD_ASSERT(RangeSet::Edit{owned_}.insert(pages));
  return {};
}

bool OwnedRanges::remove(Range pages) noexcept {
  const Lock lock{mutex_};
  const auto found = by_end_.find(pages.end);
  if (found == by_end_.end() || found->second.pages != pages) return false;
  const Ownership ownership = found->second;
  by_end_.erase(found);
  RangeSet::Edit{owned_}.erase(pages);

  bool pinned = false;
  for (const auto& [bounds, serial] : pins_) {
    const Range part = pages.intersection({bounds.first, bounds.second});
    if (part.empty() || serial < ownership.serial) continue;
    ownership.owner->unpinned(part);
    pinned = true;
  }
  return pinned;
}

bool OwnedRanges::cover_after_edit(Range range) noexcept {
  const Lock lock{mutex_};
  return owned_.overlap(range) == Overlap::whole;
}

Range OwnedRanges::around(Range pages) noexcept {
  const Lock lock{mutex_};
  if (owned_.overlap(pages) != Overlap::whole) return {};
  return by_end_.upper_bound(pages.begin)
      ->second.pages.hull(by_end_.lower_bound(pages.end)->second.pages);
}

template <class Visit>
void OwnedRanges::for_each_owner(Range pages, std::uint64_t serial, Visit visit) noexcept {
  for (auto it = by_end_.upper_bound(pages.begin); it != by_end_.end(); ++it) {
    const Ownership& ownership = it->second;
    if (ownership.pages.begin >= pages.end) break;
    if (ownership.serial <= serial) visit(*ownership.owner, ownership.pages.intersection(pages));
  }
}

void OwnedRanges::pin(Range pages, bool collapse) {
  bool delayed = false;
  Range huge;
  {
    const Lock lock{mutex_};
    pins_.emplace(Bounds{pages.begin, pages.end}, serial_);
    for_each_owner(pages, serial_, [&](RangeOwner& owner, Range part) {
      owner.pinned(part);
      delayed |= owner.delays_pins();
      if (collapse && huge.empty() && part.size() >= os::huge_page_size()) {
        huge = owner.claim_huge_pages(part);
      }
    });
  }
  while (delayed) {
    const timespec pause{.tv_nsec = 200'000};
    kernel(SYS_nanosleep, &pause);
    const Lock lock{mutex_};
    delayed = false;
    for_each_owner(pages, serial_,
                   [&](RangeOwner& owner, Range) { delayed |= owner.delays_pins(); });
  }
  // Pinned pages cannot be collapsed, and huge ones are pinned many times faster.
  if (!huge.empty()) (void)os::collapse_shared(huge);
}

void OwnedRanges::unpin(Range pages) noexcept {
  const Lock lock{mutex_};
  const Bounds bounds{pages.begin, pages.end};
  const auto oldest = pins_.lower_bound(bounds);
  PINYARD_ASSERT(oldest != pins_.end() && oldest->first == bounds);
  for_each_owner(pages, oldest->second,
                 [](RangeOwner& owner, Range part) { owner.unpinned(part); });
  pins_.erase(oldest);
}

}  // namespace pinyard::watch
