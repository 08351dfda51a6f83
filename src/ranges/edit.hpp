// Everything that changes a store.
#pragma once

#include <chrono>
#include <cstdint>
#include <new>

#include "ranges/store.hpp"

namespace pinyard::ranges {

// Holds the store's lock. Entries that die meanwhile are disposed of by the destructor, after it
// unlocks. A Hold must not end while an Edit lasts.
class Store::Edit {
 public:
  explicit Edit(Store& store) noexcept : store_(store) { store.mutex_.lock(); }
  Edit(const Edit&) = delete;
  Edit& operator=(const Edit&) = delete;
  ~Edit();

  // From reservation until dispose() has returned.
  [[nodiscard]] Usage usage() const noexcept { return store_.usage_; }
  // The part of usage() that this thread or another is about to dispose of.
  [[nodiscard]] Usage leaving() const noexcept { return store_.leaving_; }
  [[nodiscard]] bool will_dispose() const noexcept { return !dead_.empty(); }
  // These change whenever an entry is published, or a batch has been disposed of.
  [[nodiscard]] std::uint64_t publications() const noexcept { return store_.publications_; }
  [[nodiscard]] std::uint64_t disposals() const noexcept { return store_.disposals_; }
  [[nodiscard]] std::uint64_t hits() const noexcept;

  // These sleep, unlocked, until another thread has disposed of something, or of all that is
  // leaving. That thread may be waiting for something that this one holds, so they give up, and
  // return false, after `patience`.
  static constexpr std::chrono::seconds patience{10};
  bool await_disposal() noexcept;
  bool await_leaving() noexcept;

  // Whether an entry that overlaps `range` is between reserve() and publish(), or has just lost its
  // last holder; and a wait, like those above, until none is.
  [[nodiscard]] bool is_changing(Range range) const noexcept;
  bool await_unchanging(Range range) noexcept;

  // While they are not allowed, try_hit() and try_find() find nothing.
  void allow_lock_free_hits(bool allowed) noexcept { store_.hazards_.offer_slots(allowed); }

  Hold find(const Query& query) noexcept;
  static Hold hold(Entry& entry) noexcept;  // empty if its last holder has just left

  // True only if no listed entry overlaps `range`; cheaper than for_each().
  [[nodiscard]] bool is_clear(Range range) const noexcept { return store_.index_.is_clear(range); }

  // False only if no entry at all overlaps `range`: listed, unlisted or pending.
  [[nodiscard]] bool overlaps_any(Range range) const noexcept;

  // Visits the listed entries that overlap `range`, some perhaps twice. `visit` may retire them.
  template <class Visit>
  void for_each(Range range, Visit&& visit) const {
    store_.index_.for_each(range, visit);
  }

  // A new entry whose payload can now be built without the lock. From here on it counts as usage
  // and can go stale. Throws std::bad_alloc. It ends in cancel() or publish().
  Entry& reserve(Range range, std::uint64_t traits, std::uint64_t stamp = 0);
  void cancel(Entry& entry) noexcept;
  // A stale entry, or one that the index has no room for, is published as unlisted.
  Hold publish(Entry& entry, Retention retention) noexcept;
  void prolong(Entry& entry, Retention retention, std::uint64_t more_traits = 0) noexcept;

  // Unlists an entry; its holders keep it. Call collect_retired() before this Edit ends.
  void retire(Entry& entry) noexcept;
  // Marks all that overlaps `range` as stale and retires it. Returns how many were listed. Nothing
  // dies before a collect_retired(), which a later Edit may do.
  std::size_t invalidate(Range range, Match match = {}) noexcept;
  bool invalidate(Entry& entry) noexcept;
  // Finds out who holds what was retired, at the cost of one heavy fence. The rest dies.
  void collect_retired() noexcept {
    if (has_retired()) count_holders();
  }
  [[nodiscard]] bool has_retired() const noexcept { return !store_.retiring_.empty(); }

  // Evicts idle entries, coldest first, until `goal` is met or none is left. Returns what went.
  Usage evict(Usage goal, Match match = {}) noexcept;
  // Evicts all that overlaps `range`, permanent or not; or nothing, if any of it is held.
  bool evict_all(Range range, Match match = {}) noexcept;
  bool evict_everything() noexcept;

  // From a successful freeze() until thaw(), nothing is held and nothing can be found.
  [[nodiscard]] bool freeze() noexcept;
  void thaw() noexcept;
  [[nodiscard]] bool frozen() const noexcept { return store_.frozen_; }

 private:
  friend class Store;

  void enlist(Entry& entry, Retention retention) noexcept;
  void unplace(Entry& entry) noexcept;
  void track_unlisted(Entry& entry) noexcept;
  void queue_disposal(Entry& entry) noexcept;
  void count_holders() noexcept;
  void dispose_of_dead() noexcept;
  void unlock_and_free_store() noexcept;

  void mark(Entry& entry, EntryList& marked) noexcept;
  bool mark_all(Range range, Match match, EntryList& marked) noexcept;
  void scan_hazards(const EntryList& marked) noexcept;
  void restore(Entry& entry) noexcept;
  void unlist_idle(Entry& entry) noexcept;
  void queue_disposal(EntryList& unlisted, std::size_t bytes) noexcept;
  bool has_unlisted_holders() noexcept;
  // The later turns are for busy threads, which can mark every entry as used, and can hop from
  // entry to entry ahead of the sweep so that all seem held.
  enum class Turn : std::uint8_t { unused_only, any, all_at_once };
  Usage sweep(Usage goal, Match match, Turn turn) noexcept;

  Store& store_;
  EntryList dead_;
};

// What every miss runs through is inline.

inline Store::Edit::~Edit() {
  if (!dead_.empty()) {
    dispose_of_dead();
  }
  if (store_.self_ != nullptr && store_.usage_.entries == 0) [[unlikely]] {
    unlock_and_free_store();
  } else {
    store_.mutex_.unlock();
  }
}

inline Entry& Store::Edit::reserve(Range range, std::uint64_t traits, std::uint64_t stamp) {
  Entry& entry = store_.arena_.take();
  cold(entry).store = &store_;
  cold(entry).stamp = stamp;
  store_.pending_.push_back(entry);
  store_.usage_ += {1, range.size()};
  entry.begin = range.begin;
  entry.end = range.end;
  set_retention(entry, Retention::unlisted);
  entry.place = nowhere;
  entry.used.store(false, std::memory_order_relaxed);
  entry.state.store(traits, std::memory_order_release);
  return entry;
}

inline Hold Store::Edit::publish(Entry& entry, Retention retention) noexcept {
  store_.pending_.remove(entry);
  ++store_.publications_;
  if (store_.awaiting_unchanging_ > 0) [[unlikely]]
    store_.changed_.notify_all();
  bool listed = false;
  try {
    listed = retention != Retention::unlisted && !is_stale(entry) && store_.index_.insert(entry);
  } catch (const std::bad_alloc&) {
    listed = false;
  }
  const bool kept = listed && retention >= Retention::evictable;
  entry.references.store(kept ? 2 : 1, std::memory_order_relaxed);
  if (listed) {
    enlist(entry, retention);
  } else {
    track_unlisted(entry);
  }
  return {&entry, nullptr};
}

inline void Store::Edit::enlist(Entry& entry, Retention retention) noexcept {
  set_retention(entry, retention);
  if (retention == Retention::evictable) {
    store_.clock_.push_back(entry);
  }
  if (is_kept(entry)) {
    ++store_.kept_;
    set_state(entry, frozen() ? 0 : detail::state_live);
  }
}

inline void Store::Edit::unplace(Entry& entry) noexcept {
  if (entry.place >= in_layer) {
    store_.index_.erase(entry);
  } else if (entry.place == in_unlisted_set) {
    store_.unlisted_.erase(entry);
  }
}

inline void Store::Edit::queue_disposal(Entry& entry) noexcept {
  unplace(entry);
  store_.leaving_ += Usage::of(entry);
  dead_.push_back(entry);
}

}  // namespace pinyard::ranges
