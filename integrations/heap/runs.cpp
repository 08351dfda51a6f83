#include "runs.hpp"

#include <algorithm>
#include <bit>

#include "base/arithmetic.hpp"

namespace pinyard::heap {

void Runs::init(Tag* tags, Page count) noexcept {
  tags_ = tags;
  count_ = count;
  for (auto& lists : lists_) lists.fill(none);
  link(Space::clean, {0, count});
}

Page& Runs::list_of(Space space, Page pages) noexcept {
  return lists_[static_cast<std::size_t>(space)][std::bit_width(pages)];
}

void Runs::link(Space space, Run run) noexcept {
  if (run.pages == 0) return;
  Page& list = list_of(space, run.pages);
  Tag& tag = tags_[run.first];
  tag.free = run.pages;
  tag.space = space;
  tag.previous = none;
  tag.next = list;
  if (list != none) tags_[list].previous = run.first;
  list = run.first;
  tags_[run.end() - 1].start = run.first;
  if (space == Space::dirty) dirty_pages_ += run.pages;
}

Run Runs::unlink(Page first) noexcept {
  Tag& tag = tags_[first];
  const Run run{first, tag.free};
  (tag.previous != none ? tags_[tag.previous].next : list_of(tag.space, run.pages)) = tag.next;
  if (tag.next != none) tags_[tag.next].previous = tag.previous;
  if (tag.space == Space::dirty) dirty_pages_ -= run.pages;
  tag.free = 0;
  return run;
}

// Takes `wanted` out of the free run that starts at `first`.
Run Runs::carve(Page first, Run wanted) noexcept {
  const Space space = tags_[first].space;
  const Run whole = unlink(first);
  link(space, {whole.first, wanted.first - whole.first});
  link(space, {wanted.end(), whole.end() - wanted.end()});
  return wanted;
}

std::optional<Run> Runs::take(Space space, Page pages, Page alignment) noexcept {
  const auto& lists = lists_[static_cast<std::size_t>(space)];
  for (std::size_t width = std::bit_width(pages); width < lists.size(); ++width) {
    Page first = lists[width];
    for (int tried = 0; first != none && tried < longest_search; ++tried) {
      const auto aligned = static_cast<Page>(align_up(first, alignment));
      if (fits(aligned - first, pages, tags_[first].free)) return carve(first, {aligned, pages});
      first = tags_[first].next;
    }
  }
  return std::nullopt;
}

std::optional<Run> Runs::take_any(Space space) noexcept {
  for (const Page first : lists_[static_cast<std::size_t>(space)]) {
    if (first != none) return unlink(first);
  }
  return std::nullopt;
}

bool Runs::take_at(Run run) noexcept {
  if (!fits(run.first, run.pages, count_)) return false;
  for (Page page = run.first; page < run.end(); page += tags_[page].free) {
    if (tags_[page].free == 0) return false;
  }
  for (Page page = run.first; page < run.end();) {
    page = carve(page, {page, std::min(tags_[page].free, run.end() - page)}).end();
  }
  return true;
}

void Runs::put(Space space, Run run) noexcept {
  if (run.pages == 0) return;
  if (run.end() < count_ && tags_[run.end()].free != 0 && tags_[run.end()].space == space) {
    run.pages += unlink(run.end()).pages;
  }
  if (run.first > 0) {
    // `start` may be left over from an earlier run, so the tag that it names must agree.
    const Page before = tags_[run.first - 1].start;
    if (before + tags_[before].free == run.first && tags_[before].space == space) {
      run = {before, unlink(before).pages + run.pages};
    }
  }
  link(space, run);
}

void Runs::mark_block(Run used, Page reserved) noexcept {
  tags_[used.first].reserved = reserved;
  // Pairs with the loads of a thread that was handed the block, or looks for one.
  tags_[used.first].used.store(used.pages, std::memory_order_release);
}

std::optional<Run> Runs::block_around(Page page) const noexcept {
  Page first = page;
  while (first > 0 && tags_[first].used == 0) --first;
  const Run block = block_at(first);
  return page < block.end() ? std::optional{block} : std::nullopt;
}

}  // namespace pinyard::heap
