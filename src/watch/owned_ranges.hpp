// The ranges that pools answer for, and the pins inside them.
#pragma once

#include <cstdint>
#include <map>
#include <utility>

#include "base/mutex.hpp"
#include "watch/events/range_set.hpp"
#include "watch/owner.hpp"

namespace pinyard::watch {

class OwnedRanges {
 public:
  Result<void> add(Range pages, RangeOwner& owner);
  bool remove(Range pages) noexcept;  // true if some of it was still pinned

  [[nodiscard]] bool may_own(Range range) const noexcept {
    return owned_.overlap(range) != Overlap::none;
  }
  [[nodiscard]] bool cover(Range range) noexcept {
    const Overlap overlap = owned_.overlap(range);
    return overlap == Overlap::whole || (overlap == Overlap::unknown && cover_after_edit(range));
  }

  // All that the owners of these pages own; empty unless they own every one.
  [[nodiscard]] Range around(Range pages) noexcept;

  void pin(Range pages, bool collapse);
  void unpin(Range pages) noexcept;

 private:
  struct Ownership {
    Range pages;
    RangeOwner* owner;
    std::uint64_t serial;
  };
  using Bounds = std::pair<std::uintptr_t, std::uintptr_t>;

  bool cover_after_edit(Range range) noexcept;
  template <class Visit>
  void for_each_owner(Range pages, std::uint64_t serial, Visit visit) noexcept
      PINYARD_REQUIRES(mutex_);

  Mutex mutex_;  // innermost, but for the owners' own locks
  std::uint64_t serial_ PINYARD_GUARDED_BY(mutex_) = 0;
  std::map<std::uintptr_t, Ownership> by_end_ PINYARD_GUARDED_BY(mutex_);
  // A pin may outlive its pool, and another pool may take the address. So each pin records the
  // newest ownership of its time, and of equal pins the oldest ends first.
  std::multimap<Bounds, std::uint64_t> pins_ PINYARD_GUARDED_BY(mutex_);
  RangeSet owned_;  // edited under mutex_
};

}  // namespace pinyard::watch
