// A hold writes nothing to its entry, so eviction has three steps. Mark the candidates, which stops
// new holds. Scan the hazard pointers after one heavy fence, and unmark what they name. Evict what
// is still marked, and restore the rest.

#include "ranges/edit.hpp"

namespace pinyard::ranges {
namespace {

using detail::state_marked;

bool is_marked(const Entry& entry) noexcept { return (state_of(entry) & state_marked) != 0; }

// Pairs with the release in drop_last().
bool has_counted_holds(const Entry& entry) noexcept {
  return entry.references.load(std::memory_order_acquire) > 1;
}

// After the scan. A hold that turns into a count adds the count before it leaves its slot.
bool proved_idle(const Entry& entry) noexcept {
  return is_marked(entry) && !has_counted_holds(entry);
}

bool all_proved_idle(const EntryList& marked) noexcept {
  bool idle = true;
  for (const Entry& entry : marked) idle = idle && proved_idle(entry);
  return idle;
}

}  // namespace

void Store::Edit::mark(Entry& entry, EntryList& marked) noexcept {
  if (retention_of(entry) == Retention::evictable) {
    store_.clock_.remove(entry);
  }
  set_state(entry, state_marked, detail::state_live);
  marked.push_back(entry);
}

// While the store is frozen nothing is live, so whatever a slot shows is about to be withdrawn.
[[gnu::noinline]] void Store::Edit::scan_hazards(const EntryList& marked) noexcept {
  if (marked.empty() || frozen()) return;
  if (store_.hazards_.await_announcements()) return store_.hazards_.clear_held(state_marked);
  for (Entry& entry : marked) set_state(entry, 0, state_marked);
}

void Store::Edit::restore(Entry& entry) noexcept {
  if (retention_of(entry) == Retention::evictable) {
    store_.clock_.push_back(entry);
  }
  set_state(entry, frozen() ? 0 : detail::state_live, state_marked);
}

// Its mark stays until reserve() gives it a new state.
void Store::Edit::unlist_idle(Entry& entry) noexcept {
  store_.index_.erase(entry);
  entry.references.store(0, std::memory_order_relaxed);
}

void Store::Edit::queue_disposal(EntryList& unlisted, std::size_t bytes) noexcept {
  store_.kept_ -= unlisted.size();
  store_.leaving_ += {unlisted.size(), bytes};
  dead_.take_all(unlisted);
}

Usage Store::Edit::evict(Usage goal, Match match) noexcept {
  Usage evicted;
  for (const Turn turn : {Turn::unused_only, Turn::any, Turn::all_at_once}) {
    evicted += sweep(goal - evicted, match, turn);
  }
  return evicted;
}

// One turn of the clock.
[[gnu::flatten]] Usage Store::Edit::sweep(Usage goal, Match match, Turn turn) noexcept {
  EntryList& clock = store_.clock_;
  Usage evicted;
  std::size_t unseen = clock.size();
  // Each round that meets held entries marks more than it needs, so that fences stay few.
  std::size_t surplus = turn == Turn::all_at_once ? unseen : 0;
  for (; unseen > 0 && !evicted.covers(goal); surplus = 2 * surplus + 2) {
    // What is passed over goes to the back, so the marked entries gather at the front.
    Usage chosen = evicted;
    auto hand = clock.begin();
    for (; unseen > 0 && (!chosen.covers(goal) || chosen.entries - evicted.entries < surplus);
         --unseen) {
      Entry& entry = *hand;
      const bool spared = entry.used.load(std::memory_order_relaxed) && turn == Turn::unused_only;
      if (!spared && match.accepts(state_of(entry)) && !has_counted_holds(entry)) [[likely]] {
        ++hand;
        chosen += Usage::of(entry);
        set_state(entry, state_marked, detail::state_live);
      } else {
        entry.used.store(false, std::memory_order_relaxed);
        hand = clock.move_to_back(hand);
      }
    }
    EntryList marked;
    marked.take_until(clock, hand, chosen.entries - evicted.entries);
    scan_hazards(marked);
    chosen = evicted;
    for (auto next = marked.begin(); next != marked.end();) {
      Entry& entry = *next;
      ++next;
      if (!chosen.covers(goal) && proved_idle(entry)) [[likely]] {
        chosen += Usage::of(entry);
        unlist_idle(entry);
      } else {
        marked.remove(entry);
        restore(entry);
      }
    }
    queue_disposal(marked, chosen.bytes - evicted.bytes);
    evicted = chosen;
  }
  return evicted;
}

// Whether all that overlaps `range` is idle. The caller evicts or restores what is marked.
bool Store::Edit::mark_all(Range range, Match match, EntryList& marked) noexcept {
  bool held = false;
  store_.unlisted_.for_each(range,
                            [&](const Entry& entry) { held |= match.accepts(state_of(entry)); });
  for_each(range, [&](Entry& entry) {
    if (!match.accepts(state_of(entry)) || is_marked(entry)) {
      return;
    }
    if (is_kept(entry)) {
      mark(entry, marked);
    } else {
      held = true;
    }
  });
  scan_hazards(marked);
  return !held && all_proved_idle(marked);
}

bool Store::Edit::evict_all(Range range, Match match) noexcept {
  collect_retired();
  EntryList marked;
  if (!mark_all(range, match, marked)) {
    while (Entry* entry = marked.pop_front()) restore(*entry);
    return false;
  }
  std::size_t bytes = 0;
  for (Entry& entry : marked) {
    bytes += Usage::of(entry).bytes;
    unlist_idle(entry);
  }
  queue_disposal(marked, bytes);
  return true;
}

bool Store::Edit::has_unlisted_holders() noexcept {
  collect_retired();
  return (usage() - leaving()).entries > store_.kept_;
}

bool Store::Edit::evict_everything() noexcept {
  return !has_unlisted_holders() && evict_all(everywhere);
}

bool Store::Edit::freeze() noexcept {
  if (has_unlisted_holders()) return false;
  EntryList marked;
  store_.frozen_ = mark_all(everywhere, {}, marked);
  while (Entry* entry = marked.pop_front()) restore(*entry);
  return frozen();
}

void Store::Edit::thaw() noexcept {
  store_.frozen_ = false;
  for_each(everywhere, [](Entry& entry) {
    if (is_kept(entry)) set_state(entry, detail::state_live);
  });
}

}  // namespace pinyard::ranges
