// A hold leaves no mark on its entry, so eviction is a trial. The accused stop being live, one
// heavy fence makes every earlier hold visible, and those that nobody holds are convicted.

#include "ranges/edit.hpp"

namespace pinyard::ranges {
namespace {

using detail::state_on_trial;

bool is_on_trial(const Entry& entry) noexcept { return (state_of(entry) & state_on_trial) != 0; }

// Pairs with the release in drop_last().
bool has_counted_holds(const Entry& entry) noexcept {
  return entry.references.load(std::memory_order_acquire) > 1;
}

// After the hearing. A hold that turns into a count adds the count before it leaves its slot.
bool proved_idle(const Entry& entry) noexcept {
  return is_on_trial(entry) && !has_counted_holds(entry);
}

bool all_proved_idle(const EntryList& trial) noexcept {
  const Entry* entry = trial.first();
  while (entry != nullptr && proved_idle(*entry)) {
    entry = entry->next;
  }
  return entry == nullptr;
}

}  // namespace

void Store::Edit::accuse(Entry& entry, EntryList& trial) noexcept {
  if (tenure_of(entry) == Tenure::evictable) {
    store_.clock_.remove(entry);
  }
  set_state(entry, state_on_trial, detail::state_live);
  trial.push_back(entry);
}

// While the store is frozen nothing is live, so whatever a slot shows is about to be withdrawn.
[[gnu::noinline]] void Store::Edit::hear(const EntryList& trial) noexcept {
  if (trial.empty() || frozen()) return;
  if (store_.lanes_.await_announcements()) return store_.lanes_.clear_held(state_on_trial);
  for (Entry* entry = trial.first(); entry != nullptr; entry = entry->next) {
    set_state(*entry, 0, state_on_trial);
  }
}

void Store::Edit::acquit(Entry& entry) noexcept {
  if (tenure_of(entry) == Tenure::evictable) {
    store_.clock_.push_back(entry);
  }
  set_state(entry, frozen() ? 0 : detail::state_live, state_on_trial);
}

void Store::Edit::convict(Entry& entry) noexcept {
  set_state(entry, 0, state_on_trial);
  entry.references.store(0, std::memory_order_relaxed);
  --store_.kept_;
  bury(entry);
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
  // Each round that meets held entries accuses more than it needs, so that fences stay few.
  std::size_t surplus = turn == Turn::all_at_once ? unseen : 0;
  for (; unseen > 0 && !evicted.covers(goal); surplus = 2 * surplus + 2) {
    EntryList trial;
    Usage accused = evicted;
    for (; unseen > 0 && (!accused.covers(goal) || trial.size() < surplus); --unseen) {
      Entry& entry = *clock.first();
      const bool spared = turn == Turn::unused_only && entry.used.load(std::memory_order_relaxed);
      if (match.accepts(state_of(entry)) && !spared && !has_counted_holds(entry)) {
        accuse(entry, trial);
        accused += Usage::of(entry);
      } else {
        entry.used.store(false, std::memory_order_relaxed);
        clock.push_back(*clock.pop_front());
      }
    }
    hear(trial);
    while (Entry* entry = trial.pop_front()) {
      if (!evicted.covers(goal) && proved_idle(*entry)) {
        evicted += Usage::of(*entry);
        convict(*entry);
      } else {
        acquit(*entry);
      }
    }
  }
  return evicted;
}

// Whether all that overlaps `range` is idle. The caller ends the trial.
bool Store::Edit::accuse_all(Range range, Match match, EntryList& trial) noexcept {
  bool held = false;
  store_.loose_.for_each(range,
                         [&](const Entry& entry) { held |= match.accepts(state_of(entry)); });
  for_each(range, [&](Entry& entry) {
    if (!match.accepts(state_of(entry)) || is_on_trial(entry)) {
      return;
    }
    if (is_kept(entry)) {
      accuse(entry, trial);
    } else {
      held = true;
    }
  });
  hear(trial);
  return !held && all_proved_idle(trial);
}

bool Store::Edit::evict_all(Range range, Match match) noexcept {
  settle();
  EntryList trial;
  const bool idle = accuse_all(range, match, trial);
  while (Entry* entry = trial.pop_front()) {
    idle ? convict(*entry) : acquit(*entry);
  }
  return idle;
}

bool Store::Edit::has_unlisted_holders() noexcept {
  settle();
  return (usage() - leaving()).entries > store_.kept_;
}

bool Store::Edit::evict_everything() noexcept {
  return !has_unlisted_holders() && evict_all(everywhere);
}

bool Store::Edit::freeze() noexcept {
  if (has_unlisted_holders()) return false;
  EntryList trial;
  store_.frozen_ = accuse_all(everywhere, {}, trial);
  while (Entry* entry = trial.pop_front()) acquit(*entry);
  return frozen();
}

void Store::Edit::thaw() noexcept {
  store_.frozen_ = false;
  for_each(everywhere, [](Entry& entry) {
    if (is_kept(entry)) set_state(entry, detail::state_live);
  });
}

bool Store::Edit::any_held() noexcept {
  const bool was_frozen = frozen();
  if (!freeze()) return true;
  if (!was_frozen) thaw();
  return false;
}

}  // namespace pinyard::ranges
