// Entries found by address, held without a lock, and disposed of when nobody holds them. The store
// decides nothing: what to add, merge and evict is its user's policy. Table is a simpler face.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>

#include <pinyard/detail/lookup.hpp>

#include "os/fork.hpp"
#include "ranges/arena.hpp"
#include "ranges/entry.hpp"
#include "ranges/index.hpp"
#include "ranges/lanes.hpp"

namespace pinyard::ranges {

inline constexpr Range everywhere{0, UINTPTR_MAX};

// An entry serves a query if it covers the range, matches, and bears the stamp.
struct Query {
  Range range;
  Match match;
  std::uint64_t stamp = 0;
};

class Store : public detail::Lookup {
 public:
  class Edit;

  explicit Store(PayloadLayout payload);
  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;
  virtual ~Store() = default;

  // Takes no lock after a thread's first call. May miss an entry that Edit::find() would return.
  Hold try_find(const Query& query) noexcept;

  // The owner lets go. Idle entries are disposed of now, and each of the rest by its last holder.
  // The store lives on until then.
  static void abandon(std::shared_ptr<Store> store) noexcept;

  // In a forked child nothing else may be called: the lock may have been copied while taken.
  [[nodiscard]] bool inherited() const noexcept { return birth_.inherited(); }

  void finish(Entry& entry) noexcept;  // its last reference has gone

 protected:
  // Undoes the payload. Runs on any thread, and never under the lock.
  virtual void dispose(Entry& entry) noexcept = 0;
  // The store was abandoned and its last entry has been disposed of.
  virtual void on_deserted() noexcept {}

 private:
  const os::ForkMark birth_;

  // Guards all that follows. Taken before a lane's lock; never held across dispose().
  std::mutex mutex_;
  std::condition_variable disposed_;
  Arena arena_;
  Index index_;
  LooseSet loose_;
  Lanes lanes_;
  EntryList pending_;   // reserved, not yet published
  EntryList clock_;     // evictable, in the order of the sweep
  EntryList retiring_;  // out of the index, but a slot may still hold them unbeknown
  Usage usage_;
  Usage leaving_;
  bool frozen_ = false;
  std::size_t kept_ = 0;
  std::uint64_t disposals_ = 0;
  std::uint64_t locked_hits_ = 0;
  std::shared_ptr<Store> self_;  // once abandoned
};

// Holds the store's lock. Entries that die meanwhile are disposed of by the destructor, after it
// unlocks. A Hold must not end while an Edit lasts.
class Store::Edit {
 public:
  explicit Edit(Store& store) noexcept : store_(store), lock_(store.mutex_) {}
  Edit(const Edit&) = delete;
  Edit& operator=(const Edit&) = delete;
  ~Edit();

  // From reservation until dispose() has returned.
  [[nodiscard]] Usage usage() const noexcept { return store_.usage_; }
  // The part of usage() that this thread or another is about to dispose of.
  [[nodiscard]] Usage leaving() const noexcept { return store_.leaving_; }
  [[nodiscard]] bool will_dispose() const noexcept { return !dead_.empty(); }
  [[nodiscard]] std::uint64_t disposals() const noexcept { return store_.disposals_; }
  [[nodiscard]] std::uint64_t hits() const noexcept;

  // These sleep, unlocked, until another thread has disposed of something, or of all that is
  // leaving. That thread may be waiting for something that this one holds, so they give up, and
  // return false, after `patience`.
  static constexpr std::chrono::seconds patience{10};
  bool await_disposal() noexcept;
  bool await_leaving() noexcept;

  Hold find(const Query& query) noexcept;
  static Hold hold(Entry& entry) noexcept;  // empty if its last holder has just left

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
  Hold publish(Entry& entry, Tenure tenure) noexcept;
  void prolong(Entry& entry, Tenure tenure, std::uint64_t more_traits = 0) noexcept;

  // Unlists an entry; its holders keep it. Call settle() before this Edit ends.
  void retire(Entry& entry) noexcept;
  // Marks all that overlaps `range` as stale and retires it. Returns how many were listed. Nothing
  // dies before a settle(), which a later Edit may do.
  std::size_t invalidate(Range range, Match match = {}) noexcept;
  // Finds out who holds what was retired, at the cost of one heavy fence. The rest dies.
  void settle() noexcept;

  // Evicts idle entries, coldest first, until `goal` is met or none is left. Returns what went.
  Usage evict(Usage goal, Match match = {}) noexcept;
  // Evicts all that overlaps `range`, permanent or not; or nothing, if any of it is held.
  bool evict_all(Range range, Match match = {}) noexcept;
  bool evict_everything() noexcept;

  // From a successful freeze() until thaw(), nothing is held and nothing can be found.
  [[nodiscard]] bool freeze() noexcept;
  void thaw() noexcept;
  [[nodiscard]] bool frozen() const noexcept { return store_.frozen_; }
  [[nodiscard]] bool any_held() noexcept;

 private:
  friend class Store;

  void enlist(Entry& entry, Tenure tenure) noexcept;
  void unplace(Entry& entry) noexcept;
  void loosen(Entry& entry) noexcept;
  void bury(Entry& entry) noexcept;
  void dispose_of_dead() noexcept;

  void accuse(Entry& entry, EntryList& trial) noexcept;
  bool accuse_all(Range range, Match match, EntryList& trial) noexcept;
  void hear(const EntryList& trial) noexcept;
  void acquit(Entry& entry) noexcept;
  void convict(Entry& entry) noexcept;
  bool has_unlisted_holders() noexcept;
  Usage sweep(Usage goal, Match match, bool spare_used) noexcept;

  Store& store_;
  std::unique_lock<std::mutex> lock_;
  EntryList dead_;
};

}  // namespace pinyard::ranges
