// Tells pinyard's page locks from the program's own, which the kernel does not do.
//
// pinyard locks with MLOCK_ONFAULT. That flag of the mapping is its mark: the program's mlock() or
// mlockall() clears it.
#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "base/range.hpp"

namespace pinyard::cache {

bool has_lock(Range pages) noexcept;  // on any of them

// The first stretch of `pages` that nobody has locked, or a part of it; empty if there is none.
Range first_unlocked(Range pages) noexcept;

// Whether mlockall(MCL_CURRENT) is in force.
bool is_process_locked() noexcept;

// Faults nothing in. The result is 0 or an errno.
int lock_marked(Range pages) noexcept;

// Unlocks those of the pages that are known to bear the mark still. Some may be unmapped.
void unlock_marked(Range pages) noexcept;

// The same inside a hook, where it can tell only of several pages in one mapping. True if it did.
bool try_unlock_marked(Range pages) noexcept;

// While it lasts, this thread's calls of unlock_marked() share one reading of /proc/self/smaps.
// Otherwise closing a cache of many small entries would take quadratic time.
class UnpinBatch {
 public:
  UnpinBatch() noexcept : outer_(std::exchange(current_, this)) {}
  UnpinBatch(const UnpinBatch&) = delete;
  UnpinBatch& operator=(const UnpinBatch&) = delete;
  ~UnpinBatch() { current_ = outer_; }

 private:
  friend void unlock_marked(Range pages) noexcept;

  [[gnu::tls_model("initial-exec")]] static inline constinit thread_local UnpinBatch* current_ =
      nullptr;
  UnpinBatch* outer_;
  std::optional<std::vector<Range>> unmarked_locks_;
};

}  // namespace pinyard::cache
