#include "watch/events/range_set.hpp"

#include <algorithm>

namespace pinyard::watch {

// The editor's stores are releases and the readers' loads are acquires, so a reader that saw any
// part of an edit also sees its odd version.
RangeSet::Edit::Edit(RangeSet& set) noexcept : set_(set) { set_.version_.fetch_add(1); }

RangeSet::Edit::~Edit() {
  set_.version_.store(set_.version_.load(std::memory_order_relaxed) + 1, std::memory_order_release);
}

bool RangeSet::Edit::insert(Range range) noexcept {
  const std::size_t first = range.begin == 0 ? 0 : set_.first_ending_after(range.begin - 1);
  std::size_t last = first;
  for (; last < set_.size() && set_.at(last).begin <= range.end; ++last) {
    range = {std::min(range.begin, set_.at(last).begin), std::max(range.end, set_.at(last).end)};
  }
  if (first == last && set_.size() == capacity) return false;
  set_.resize_gap(first, last, 1);
  set_.put(first, range);
  return true;
}

Range RangeSet::Edit::erase(Range range) noexcept {
  std::size_t first = set_.first_ending_after(range.begin);
  std::size_t last = first;
  while (last < set_.size() && set_.at(last).begin < range.end) ++last;
  if (first == last) return range;

  const Range below{set_.at(first).begin, range.begin};
  const Range above{range.end, set_.at(last - 1).end};
  const bool keep_below = below.begin < below.end;
  bool keep_above = above.begin < above.end;
  if (keep_below && keep_above && last - first == 1 && set_.size() == capacity) {
    keep_above = false;
    range.end = above.end;
  }
  set_.resize_gap(first, last, (keep_below ? 1U : 0U) + (keep_above ? 1U : 0U));
  if (keep_below) set_.put(first++, below);
  if (keep_above) set_.put(first, above);
  return range;
}

Overlap RangeSet::search(Range range) const noexcept {
  const std::size_t index = first_ending_after(range.begin);
  if (index >= size()) return Overlap::none;
  const Range span = at(index);
  if (span.begin >= range.end) return Overlap::none;
  return span.contains(range) ? Overlap::whole : Overlap::partial;
}

Range RangeSet::at(std::size_t index) const noexcept {
  return {std::atomic_ref(spans_[index].begin).load(std::memory_order_acquire),
          std::atomic_ref(spans_[index].end).load(std::memory_order_acquire)};
}

Range RangeSet::first_within(Range range) const noexcept {
  const std::size_t index = first_ending_after(range.begin);
  return index < size() ? at(index).intersection(range) : Range{};
}

Range RangeSet::extended(Range range) const noexcept {
  for (const std::uintptr_t edge : {range.begin - 1, range.end}) {
    const std::size_t index = first_ending_after(edge);
    if (index < size() && at(index).contains(edge)) range = range.hull(at(index));
  }
  return range;
}

Range RangeSet::gap_around(Range range) const noexcept {
  const std::size_t index = first_ending_after(range.begin);
  return {index > 0 ? at(index - 1).end : 0, index < size() ? at(index).begin : UINTPTR_MAX};
}

void RangeSet::put(std::size_t index, Range range) noexcept {
  std::atomic_ref(spans_[index].begin).store(range.begin, std::memory_order_release);
  std::atomic_ref(spans_[index].end).store(range.end, std::memory_order_release);
}

std::size_t RangeSet::first_ending_after(std::uintptr_t address) const noexcept {
  std::size_t low = 0;
  for (std::size_t high = size(); low < high;) {
    const std::size_t middle = low + (high - low) / 2;
    if (at(middle).end > address) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

// Replaces the spans [first, last) with room for `count`.
void RangeSet::resize_gap(std::size_t first, std::size_t last, std::size_t count) noexcept {
  const std::size_t tail = size() - last;
  const std::size_t target = first + count;
  if (target < last) {
    for (std::size_t i = 0; i < tail; ++i) put(target + i, at(last + i));
  } else if (target > last) {
    for (std::size_t i = tail; i > 0; --i) put(target + i - 1, at(last + i - 1));
  }
  size_.store(target + tail, std::memory_order_release);
}

}  // namespace pinyard::watch
