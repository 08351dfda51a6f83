#include "ranges/store.hpp"

#include <mutex>
#include <new>
#include <utility>

#include "os/exit.hpp"
#include "ranges/edit.hpp"
#include "ranges/fence.hpp"

namespace pinyard::ranges {

using detail::state_live;
using detail::state_retiring;
using detail::state_stale;

Store::Store(PayloadLayout payload) : arena_(payload), index_(root), hazards_(*this) {}

detail::Hazards* Store::own_hazards() noexcept {
  if (detail::Hazards* own = hazards_.mine()) return own;
  const std::lock_guard lock(mutex_);
  return hazards_.join();
}

bool Store::has_live(std::uintptr_t address) const noexcept {
  return index_.candidates(address, [](const Entry& entry) { return is_live(entry); });
}

Hold Store::try_find(const Query& query) noexcept {
  Hold found;
  index_.candidates(query.range.begin, [&](Entry& entry) {
    const bool promising = is_live(entry) && query.match.accepts(state_of(entry));
    detail::Hazards* own = promising ? own_hazards() : nullptr;
    if (own == nullptr) {
      return false;
    }
    detail::Slot* const lasting = HazardList::vacant_slot(*own);
    detail::Slot* const slot = lasting != nullptr ? lasting : &HazardList::transient(*own);
    slot->held.store(&entry, std::memory_order_release);
    light_fence();  // as in Lookup::try_hit()
    Hold hold(&entry, slot);
    if (!serves(entry, query.range.begin, query.range.size(), query.match) ||
        cold(entry).stamp != query.stamp) {
      return false;
    }
    count_hit(*own, entry);
    found = lasting != nullptr ? std::move(hold) : Hold(&std::move(hold).into_reference(), nullptr);
    return true;
  });
  return found;
}

void Store::abandon(std::shared_ptr<Store> store) noexcept {
  Store& self = *store;
  if (self.inherited()) {
    self.self_ = std::move(store);  // never freed: its payloads belong to the parent
    return;
  }
  {
    Edit edit(self);
    edit.for_each(everywhere, [&](Entry& entry) { edit.retire(entry); });
    edit.collect_retired();
  }
  Edit edit(self);
  edit.await_leaving();
  self.self_ = std::move(store);
}

void Store::finish(Entry& entry) noexcept {
  if (inherited() || os::ExitCheck::in_signal_handler()) return;
  // A thread_local's hold may end on top of the call that has the lock.
  if (mutex_.stays_locked() && os::exits_from_signal_handler()) return;
  Edit(*this).queue_disposal(entry);
}

void Store::Edit::unlock_and_free_store() noexcept {
  const std::shared_ptr<Store> last = std::move(store_.self_);
  store_.mutex_.unlock();
  last->on_emptied();
}

// The dead count as usage until the end, so the store cannot be freed while it is unlocked.
void Store::Edit::dispose_of_dead() noexcept {
  store_.mutex_.unlock();
  store_.dispose(dead_);
  Usage freed;
  for (const Entry& entry : dead_) freed += Usage::of(entry);
  store_.mutex_.lock();
  store_.usage_ -= freed;
  store_.leaving_ -= freed;
  store_.arena_.give_back(dead_);
  ++store_.disposals_;
  store_.changed_.notify_all();
}

std::uint64_t Store::Edit::hits() const noexcept {
  return store_.locked_hits_ + store_.hazards_.hits();
}

bool Store::Edit::await_disposal() noexcept {
  const std::uint64_t seen = store_.disposals_;
  return store_.changed_.wait_for(store_.mutex_, patience,
                                  [&] { return store_.disposals_ != seen; });
}

bool Store::Edit::await_leaving() noexcept {
  return store_.changed_.wait_for(store_.mutex_, patience, [&] { return leaving().none(); });
}

bool Store::Edit::is_changing(Range range) const noexcept {
  bool found = false;
  const auto check = [&](const Entry& entry) {
    found |= entry.references.load(std::memory_order_relaxed) == 0;
  };
  for (const Entry& entry : store_.pending_) found |= range_of(entry).overlaps(range);
  store_.unlisted_.for_each(range, check);
  for_each(range, check);
  return found;
}

bool Store::Edit::overlaps_any(Range range) const noexcept {
  bool found = !is_clear(range) || is_changing(range);
  if (!found) store_.unlisted_.for_each(range, [&](const Entry& /*entry*/) { found = true; });
  return found;
}

bool Store::Edit::await_unchanging(Range range) noexcept {
  ++store_.awaiting_unchanging_;
  const bool unchanging =
      store_.changed_.wait_for(store_.mutex_, patience, [&] { return !is_changing(range); });
  --store_.awaiting_unchanging_;
  return unchanging;
}

Hold Store::Edit::find(const Query& query) noexcept {
  Hold found;
  if (frozen()) return found;
  store_.index_.candidates(query.range.begin, [&](Entry& entry) {
    // The entry that stands for none covers nothing, and has no cold part.
    if (entry.covers(query.range.begin, query.range.size()) &&
        query.match.accepts(state_of(entry)) && cold(entry).stamp == query.stamp) {
      found = hold(entry);
    }
    return static_cast<bool>(found);
  });
  if (found) {
    found.entry().used.store(true, std::memory_order_relaxed);
    ++store_.locked_hits_;
  }
  return found;
}

Hold Store::Edit::hold(Entry& entry) noexcept {
  std::uint32_t count = entry.references.load(std::memory_order_relaxed);
  while (count != 0) {
    if (entry.references.compare_exchange_weak(count, count + 1, std::memory_order_relaxed)) {
      return {&entry, nullptr};
    }
  }
  return {};
}

void Store::Edit::cancel(Entry& entry) noexcept {
  store_.pending_.remove(entry);
  store_.changed_.notify_all();
  store_.usage_ -= Usage::of(entry);
  store_.arena_.give_back(entry);
}

void Store::Edit::prolong(Entry& entry, Retention retention, std::uint64_t more_traits) noexcept {
  if (retention <= retention_of(entry) || entry.place < in_layer) {
    return;
  }
  if (is_kept(entry)) {
    store_.clock_.remove(entry);
    --store_.kept_;
  } else {
    entry.references.fetch_add(1, std::memory_order_relaxed);
  }
  set_state(entry, more_traits);
  enlist(entry, retention);
}

void Store::Edit::retire(Entry& entry) noexcept {
  unplace(entry);
  if (retention_of(entry) == Retention::evictable) {
    store_.clock_.remove(entry);
  }
  if (is_kept(entry)) {
    --store_.kept_;
    set_state(entry, state_retiring, state_live);
    store_.retiring_.push_back(entry);
  } else {
    track_unlisted(entry);
  }
  set_retention(entry, Retention::unlisted);
}

void Store::Edit::track_unlisted(Entry& entry) noexcept {
  try {
    store_.unlisted_.insert(entry);
  } catch (const std::bad_alloc&) {
    set_state(entry, state_stale);  // it could no longer be told, so assume the worst
  }
}

bool Store::Edit::invalidate(Entry& entry) noexcept {
  set_state(entry, state_stale);
  const bool listed = entry.place >= in_layer;
  if (listed) retire(entry);
  return listed;
}

std::size_t Store::Edit::invalidate(Range range, Match match) noexcept {
  std::size_t listed = 0;
  const auto spoil = [&](Entry& entry) {
    if (match.accepts(state_of(entry)) && invalidate(entry)) ++listed;
  };
  for (Entry& entry : store_.pending_) {
    if (range_of(entry).overlaps(range)) spoil(entry);
  }
  store_.unlisted_.for_each(range, spoil);
  for_each(range, spoil);
  return listed;
}

void Store::Edit::count_holders() noexcept {
  if (!store_.hazards_.await_announcements()) return;
  EntryList released;
  store_.hazards_.claim_retiring(released);
  while (Entry* entry = released.pop_front()) {
    queue_disposal(*entry);
  }
  while (Entry* entry = store_.retiring_.pop_front()) {
    set_state(*entry, 0, state_retiring);
    if (drop_last(*entry)) {
      queue_disposal(*entry);
    } else {
      track_unlisted(*entry);
    }
  }
}

}  // namespace pinyard::ranges

namespace pinyard::detail {

void drop_reference(Entry& entry) noexcept {
  if (ranges::drop_last(entry)) {
    ranges::cold(entry).store->finish(entry);
  }
}

void release_claim(Slot& slot) noexcept {
  if (os::ExitCheck::in_signal_handler()) return;
  if (Entry* entry = ranges::HazardList::take_claim(slot)) {
    drop_reference(*entry);
  }
}

}  // namespace pinyard::detail
