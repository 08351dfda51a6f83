#include "watch/vouchers.hpp"

#include "base/failure.hpp"
#include "watch/kernel.hpp"

namespace pinyard::watch {

Result<void> Vouchers::add(Range pages, Voucher& voucher) {
  const Lock lock{mutex_};
  if (vouched_.overlap(pages) != Overlap::none) {
    return fail(Errc::busy, "another pool already manages memory between ", Hex{pages.begin},
                " and ", Hex{pages.end});
  }
  if (by_end_.size() == RangeSet::capacity) {
    return fail(Errc::exhausted, "a process can have ", RangeSet::capacity, " pools at most");
  }
  by_end_.emplace(pages.end, Promise{pages, &voucher, ++serial_});
  PINYARD_ASSERT(RangeSet::Edit{vouched_}.insert(pages));
  return {};
}

bool Vouchers::remove(Range pages) noexcept {
  const Lock lock{mutex_};
  const auto found = by_end_.find(pages.end);
  if (found == by_end_.end() || found->second.pages != pages) return false;
  const Promise promise = found->second;
  by_end_.erase(found);
  RangeSet::Edit{vouched_}.erase(pages);

  bool pinned = false;
  for (const auto& [bounds, serial] : pins_) {
    const Range part = pages.intersection({bounds.first, bounds.second});
    if (part.empty() || serial < promise.serial) continue;
    promise.voucher->unpinned(part);
    pinned = true;
  }
  return pinned;
}

bool Vouchers::cover_after_edit(Range range) noexcept {
  const Lock lock{mutex_};
  return vouched_.overlap(range) == Overlap::whole;
}

Voucher* Vouchers::find(Range range) noexcept {
  const Lock lock{mutex_};
  const auto found = by_end_.upper_bound(range.begin);
  const bool inside = found != by_end_.end() && found->second.pages.contains(range);
  return inside ? found->second.voucher : nullptr;
}

template <class Visit>
void Vouchers::for_each_owner(Range pages, std::uint64_t serial, Visit visit) noexcept {
  for (auto it = by_end_.upper_bound(pages.begin); it != by_end_.end(); ++it) {
    const Promise& promise = it->second;
    if (promise.pages.begin >= pages.end) break;
    if (promise.serial <= serial) visit(*promise.voucher, promise.pages.intersection(pages));
  }
}

void Vouchers::pin(Range pages) {
  bool delayed = false;
  {
    const Lock lock{mutex_};
    pins_.emplace(Bounds{pages.begin, pages.end}, serial_);
    for_each_owner(pages, serial_, [&](Voucher& owner, Range part) {
      owner.pinned(part);
      delayed |= owner.delays_pins();
    });
  }
  while (delayed) {
    const timespec pause{.tv_nsec = 200'000};
    kernel(SYS_nanosleep, &pause);
    const Lock lock{mutex_};
    delayed = false;
    for_each_owner(pages, serial_, [&](Voucher& owner, Range) { delayed |= owner.delays_pins(); });
  }
}

void Vouchers::unpin(Range pages) noexcept {
  const Lock lock{mutex_};
  const Bounds bounds{pages.begin, pages.end};
  const auto oldest = pins_.lower_bound(bounds);
  PINYARD_ASSERT(oldest != pins_.end() && oldest->first == bounds);
  for_each_owner(pages, oldest->second, [](Voucher& owner, Range part) { owner.unpinned(part); });
  pins_.erase(oldest);
}

}  // namespace pinyard::watch
