#include "watch/pruner.hpp"

#include <algorithm>

#include "watch/events/areas.hpp"

namespace pinyard::watch {
namespace {

// Each watched range can cost two mappings. Beyond ranges_kept_apart, a miss watches its whole area
// again, so that the kernel merges the pieces.
constexpr std::size_t ranges_kept_apart = 1024;
constexpr std::size_t most_ranges_by_pruning = 8192;

// No hook joins a split mapping before mremap() if the call is raw, or the hooks are off. So the
// reader splits only one whose losses recur, as an allocator's do.
constexpr unsigned events_before_pruning = 4;

}  // namespace

void Pruner::before_call(Range pages) noexcept {
  if (events_.requested().overlap(pages) != Overlap::none) return;
  delivery_.try_edit([&] { prune(unused_around(pages)); });
}

void Pruner::after_event(Range pages) noexcept {
  delivery_.try_edit([&] {
    const Range unused = unused_around(pages);
    if (unused.empty()) return;
    const auto nearby = [&](const Recent& each) { return each.unused.overlaps(unused); };
    auto* recent = std::ranges::find_if(recent_, nearby);
    if (recent == recent_.end()) *(recent = &recent_[oldest_++ % recent_.size()]) = {unused, 0};
    if (++recent->events < events_before_pruning) return;
    *recent = {};

    prune(unused);
    // The kernel also registers what mremap() adds to a watched mapping, or makes of one.
    const auto area = AreaScan{}.containing(pages.begin);
    if (area && may_split()) {
      unwatch(area->range.intersection(events_.requested().gap_around(pages)));
    }
  });
}

bool Pruner::keeps_unwatched(Range area) const noexcept {
  return events_.watched().size() < ranges_kept_apart &&
         (has_pruned(Range::of(area.begin, 1)) || has_pruned(Range::of(area.end - 1, 1)));
}

void Pruner::note_watched(Range pages) noexcept {
  if (has_pruned(pages)) RangeSet::Edit{pruned_}.erase(pages);
}

void Pruner::add_cache() noexcept {
  delivery_.edit([&] { ++caches_; });
}

void Pruner::remove_cache() noexcept {
  delivery_.deliver();
  delivery_.edit([&] {
    if (--caches_ > 0) return;
    const RangeSet& watched = events_.watched();
    RangeSet::Edit{events_.requested()}.clear();
    RangeSet::Edit{events_.deferred()}.clear();
    while (watched.size() > 0) unwatch(watched.at(watched.size() - 1));
    RangeSet::Edit{pruned_}.clear();
  });
}

Range Pruner::unused_around(Range pages) const noexcept {
  const RangeSet& requested = events_.requested();
  if (requested.overlap(pages) != Overlap::none) return {};
  return events_.watched().extended(pages).intersection(requested.gap_around(pages));
}

bool Pruner::may_split() const noexcept {
  return !crowded.load() && events_.watched().size() < most_ranges_by_pruning;
}

void Pruner::prune(Range within) noexcept {
  if (!may_split()) return;
  for (Range part; !(part = events_.watched().first_within(within)).empty();) unwatch(part);
}

// The pages leave the watched set even if the kernel refuses, since it may have unregistered some.
void Pruner::unwatch(Range pages) noexcept {
  RangeSet::Edit{events_.watched()}.erase(pages);
  if (!userfault_.running() || !userfault_.unwatch_if_ours(pages)) return;
  RangeSet::Edit pruned{pruned_};
  if (pruned_.size() >= most_ranges_by_pruning) pruned.clear();
  static_cast<void>(pruned.insert(pages));
}

}  // namespace pinyard::watch
