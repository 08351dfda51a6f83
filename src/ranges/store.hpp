// Entries found by address, held without a lock, and disposed of when nobody holds them. The store
// decides nothing: what to add, merge and evict is its user's policy. Table is a simpler face.
#pragma once

#include <cstdint>
#include <memory>

#include <pinyard/detail/lookup.hpp>

#include "base/mutex.hpp"
#include "os/fork.hpp"
#include "ranges/arena.hpp"
#include "ranges/entry.hpp"
#include "ranges/futex_mutex.hpp"
#include "ranges/hazards.hpp"
#include "ranges/index.hpp"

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

  // Takes no lock after a thread's first hit. May miss an entry that Edit::find() would return.
  Hold try_find(const Query& query) noexcept;
  // False if try_find() would find nothing there; cheaper.
  [[nodiscard]] bool may_have(std::uintptr_t address) const noexcept {
    return is_live(root.candidate(address)) || (!index_.has_one_layer() && has_live(address));
  }

  // The owner lets go. Idle entries are disposed of now, and each of the rest by its last holder.
  // The store lives on until then.
  static void abandon(std::shared_ptr<Store> store) noexcept;

  // In a forked child nothing else may be called: the lock may have been copied while taken.
  [[nodiscard]] bool inherited() const noexcept { return fork_mark_.inherited(); }

  void finish(Entry& entry) noexcept;  // its last reference has gone

 protected:
  // Undoes the payloads. Runs on any thread, and never under the lock.
  virtual void dispose(const EntryList& dead) noexcept = 0;
  // The store was abandoned and its last entry has been disposed of.
  virtual void on_emptied() noexcept {}

 private:
  detail::Hazards* own_hazards() noexcept;
  [[nodiscard, gnu::noinline]] bool has_live(std::uintptr_t address) const noexcept;

  const os::ForkMark fork_mark_;

  // Guards all that follows. Taken before the lock of a thread's slots; never held in dispose().
  FutexMutex mutex_;
  Condition changed_;
  Arena arena_;
  Index index_;
  UnlistedSet unlisted_;
  HazardList hazards_;
  EntryList pending_;   // reserved, not yet published
  EntryList clock_;     // evictable, in the order of the sweep
  EntryList retiring_;  // out of the index, but a slot may still hold them unbeknown
  Usage usage_;
  Usage leaving_;
  bool frozen_ = false;
  std::size_t kept_ = 0;
  std::size_t awaiting_unchanging_ = 0;
  std::uint64_t publications_ = 0;
  std::uint64_t disposals_ = 0;
  std::uint64_t locked_hits_ = 0;
  std::shared_ptr<Store> self_;  // once abandoned
};

}  // namespace pinyard::ranges
