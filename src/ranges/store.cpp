#include "ranges/store.hpp"

#include <new>
#include <utility>

#include "ranges/fence.hpp"

namespace pinyard::ranges {

using detail::state_live;
using detail::state_retiring;
using detail::state_stale;

Store::Store(PayloadLayout payload) : arena_(payload), index_(root), lanes_(*this) {}

Hold Store::try_find(const Query& query) noexcept {
  detail::Lane* lane = lanes_.mine();
  if (lane == nullptr) [[unlikely]] {
    const std::lock_guard lock(mutex_);
    lane = lanes_.join();
  }
  Hold found;
  index_.candidates(query.range.begin, [&](Entry& entry) {
    const bool promising = lane != nullptr && query.match.accepts(state_of(entry));
    detail::Slot* slot = promising ? Lanes::vacant_slot(*lane) : nullptr;
    if (slot == nullptr) {
      return false;
    }
    slot->held.store(&entry, std::memory_order_release);
    light_fence();  // as in Lookup::try_hit()
    Hold hold(&entry, slot);
    if (!serves(entry, query.range.begin, query.range.size(), query.match) ||
        entry.stamp != query.stamp) {
      return false;
    }
    count_hit(*lane, lane->hits.load(std::memory_order_relaxed), entry);
    found = std::move(hold);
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
    edit.settle();
  }
  Edit edit(self);
  edit.await_leaving();
  self.self_ = std::move(store);
}

void Store::finish(Entry& entry) noexcept {
  if (!inherited()) {
    Edit(*this).bury(entry);
  }
}

Store::Edit::~Edit() {
  if (!dead_.empty()) {
    dispose_of_dead();
  }
  if (store_.self_ != nullptr && store_.usage_.entries == 0) [[unlikely]] {
    const std::shared_ptr<Store> last = std::move(store_.self_);
    lock_.unlock();
    last->on_deserted();
  }
}

// The dead count as usage until the end, so the store cannot be freed while it is unlocked.
void Store::Edit::dispose_of_dead() noexcept {
  lock_.unlock();
  for (Entry* entry = dead_.first(); entry != nullptr; entry = entry->next) {
    store_.dispose(*entry);
  }
  lock_.lock();
  while (Entry* entry = dead_.pop_front()) {
    store_.usage_ -= Usage::of(*entry);
    store_.leaving_ -= Usage::of(*entry);
    store_.arena_.give_back(*entry);
  }
  ++store_.disposals_;
  store_.disposed_.notify_all();
}

std::uint64_t Store::Edit::hits() const noexcept {
  return store_.locked_hits_ + store_.lanes_.hits();
}

bool Store::Edit::await_disposal() noexcept {
  const std::uint64_t seen = store_.disposals_;
  return store_.disposed_.wait_for(lock_, patience, [&] { return store_.disposals_ != seen; });
}

bool Store::Edit::await_leaving() noexcept {
  return store_.disposed_.wait_for(lock_, patience, [&] { return leaving().none(); });
}

Hold Store::Edit::find(const Query& query) noexcept {
  Hold found;
  if (frozen()) return found;
  store_.index_.candidates(query.range.begin, [&](Entry& entry) {
    if (query.match.accepts(state_of(entry)) && entry.stamp == query.stamp &&
        entry.covers(query.range.begin, query.range.size())) {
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

Entry& Store::Edit::reserve(Range range, std::uint64_t traits, std::uint64_t stamp) {
  Entry& entry = store_.arena_.take();
  entry.store = &store_;
  entry.stamp = stamp;
  entry.begin = range.begin;
  entry.end = range.end;
  entry.used.store(false, std::memory_order_relaxed);
  entry.tenure = static_cast<std::uint8_t>(Tenure::unlisted);
  entry.place = pending;
  set_state(entry, traits, ~std::uint64_t{0});
  store_.pending_.push_back(entry);
  store_.usage_ += Usage::of(entry);
  return entry;
}

void Store::Edit::cancel(Entry& entry) noexcept {
  unplace(entry);
  store_.usage_ -= Usage::of(entry);
  store_.arena_.give_back(entry);
}

Hold Store::Edit::publish(Entry& entry, Tenure tenure) noexcept {
  unplace(entry);
  bool listed = false;
  try {
    listed = tenure != Tenure::unlisted && !is_stale(entry) && store_.index_.insert(entry);
  } catch (const std::bad_alloc&) {
    listed = false;
  }
  const bool kept = listed && tenure >= Tenure::evictable;
  entry.references.store(kept ? 2 : 1, std::memory_order_relaxed);
  if (listed) {
    enlist(entry, tenure);
  } else {
    loosen(entry);
  }
  return {&entry, nullptr};
}

void Store::Edit::prolong(Entry& entry, Tenure tenure, std::uint64_t more_traits) noexcept {
  if (tenure <= tenure_of(entry) || entry.place < in_layer) {
    return;
  }
  if (is_kept(entry)) {
    store_.clock_.remove(entry);
    --store_.kept_;
  } else {
    entry.references.fetch_add(1, std::memory_order_relaxed);
  }
  set_state(entry, more_traits);
  enlist(entry, tenure);
}

void Store::Edit::enlist(Entry& entry, Tenure tenure) noexcept {
  entry.tenure = static_cast<std::uint8_t>(tenure);
  if (tenure == Tenure::evictable) {
    store_.clock_.push_back(entry);
  }
  if (is_kept(entry)) {
    ++store_.kept_;
    set_state(entry, state_live);
  }
}

void Store::Edit::retire(Entry& entry) noexcept {
  unplace(entry);
  if (tenure_of(entry) == Tenure::evictable) {
    store_.clock_.remove(entry);
  }
  if (is_kept(entry)) {
    --store_.kept_;
    set_state(entry, state_retiring, state_live);
    store_.retiring_.push_back(entry);
  } else {
    loosen(entry);
  }
  entry.tenure = static_cast<std::uint8_t>(Tenure::unlisted);
}

void Store::Edit::unplace(Entry& entry) noexcept {
  if (entry.place >= in_layer) {
    store_.index_.erase(entry);
  } else if (entry.place == loose) {
    store_.loose_.erase(entry);
  } else if (entry.place == pending) {
    store_.pending_.remove(entry);
    entry.place = nowhere;
  }
}

void Store::Edit::loosen(Entry& entry) noexcept {
  try {
    store_.loose_.insert(entry);
  } catch (const std::bad_alloc&) {
    set_state(entry, state_stale);  // it could no longer be told, so assume the worst
  }
}

std::size_t Store::Edit::invalidate(Range range, Match match) noexcept {
  const auto spoil = [&](Entry& entry) {
    const bool affected =
        match.accepts(state_of(entry)) && entry.begin < range.end && range.begin < entry.end;
    if (affected) {
      set_state(entry, state_stale);
    }
    return affected;
  };
  for (Entry* entry = store_.pending_.first(); entry != nullptr; entry = entry->next) {
    spoil(*entry);
  }
  store_.loose_.for_each(range, spoil);
  std::size_t listed = 0;
  for_each(range, [&](Entry& entry) {
    if (spoil(entry)) {
      retire(entry);
      ++listed;
    }
  });
  return listed;
}

void Store::Edit::settle() noexcept {
  if (store_.retiring_.empty()) {
    return;
  }
  EntryList released = store_.lanes_.claim_retiring();
  while (Entry* entry = released.pop_front()) {
    bury(*entry);
  }
  while (Entry* entry = store_.retiring_.pop_front()) {
    set_state(*entry, 0, state_retiring);
    if (drop_last(*entry)) {
      bury(*entry);
    } else {
      loosen(*entry);
    }
  }
}

void Store::Edit::bury(Entry& entry) noexcept {
  unplace(entry);
  store_.leaving_ += Usage::of(entry);
  dead_.push_back(entry);
}

}  // namespace pinyard::ranges

namespace pinyard::inline v1::detail {

void drop_reference(Entry& entry) noexcept {
  if (ranges::drop_last(entry)) {
    static_cast<ranges::Store*>(entry.store)->finish(entry);
  }
}

void settle_claim(Slot& slot) noexcept {
  if (Entry* entry = ranges::Lanes::take_claim(slot)) {
    drop_reference(*entry);
  }
}

}  // namespace pinyard::inline v1::detail
