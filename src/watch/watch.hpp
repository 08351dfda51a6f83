// What a cache needs from the watcher. Call all of it with no cache lock held.
//
//   hit:     if (gate.is_open() || catch_up(range, mode)) look the range up
//   miss:    mark the range as pending, so that lost() can mark it stale; cover(); pinning(); pin
//   release: unpin; unpinned(), if pinning() asked for it
#pragma once

#include <cstdint>
#include <string_view>

#include <pinyard/detail/gate.hpp>
#include <pinyard/result.hpp>
#include <pinyard/watch.hpp>

#include "base/range.hpp"

namespace pinyard::watch {

class Listener {
 public:
  // These pages have gone: make their entries unreachable. Runs in ordinary context under the
  // watcher's lock, so it may lock and allocate, but may call neither a registrar nor the watcher.
  virtual void lost(Range pages) noexcept = 0;

  // A pool with pinned pages has been reported to lost(), and is unmapped when this returns. Runs
  // on the thread that ends the pool, with no lock of pinyard's held.
  virtual void before_unmap() noexcept {}

  // Whether an entry, or a pending one, may lie on these pages. Runs as lost() does.
  virtual bool uses(Range /*pages*/) noexcept { return true; }

  // Unpin what lost() retired. Runs soon after it, on the janitor's thread, with no lock held.
  virtual void clean_up() noexcept = 0;

 protected:
  ~Listener() = default;
};

// Adds a listener, which must live as long as the process; adding it again changes nothing. A
// forked child starts with none. Starts no thread, but patches libc for a mode that uses the hooks.
// The gate of Watch::strict is never open.
Result<detail::Gate> subscribe(Listener& listener, Watch mode) noexcept;

// A cache that watches calls each once, after subscribe(). The last to end stops all watching.
void cache_began() noexcept;
void cache_ended() noexcept;

// For exit(): the janitor calls no more registrars, and has a second to leave the one it is in.
void stop_janitor_for_exit() noexcept;

// Delivers every loss that concerns `range` and that the calling thread could know of. Afterwards
// a lookup of `range` is safe, even if the gate stays shut. Rarely it returns false, because the
// address space would not hold still: then skip the lookup and register without caching.
[[nodiscard]] bool catch_up(Range range, Watch mode) noexcept;

// Delivers the losses that are queued already; for statistics, eviction and fork.
void catch_up() noexcept;

// Asks for a call of clean_up() soon, if the janitor runs.
void request_clean_up() noexcept;

enum class Cover : std::uint8_t {
  owned,      // a pool answers for it
  watched,    // its loss will be reported; under Watch::manual, by the caller
  unwatched,  // must not be cached
  unmapped,   // some of it is not mapped at all
};

struct Coverage {
  Cover cover;
  std::string_view reason = {};  // why it is unwatched; static text

  [[nodiscard]] bool cacheable() const noexcept {
    return cover == Cover::owned || cover == Cover::watched;
  }
};

// Classifies whole pages of host memory and starts to watch them. Any later loss reaches lost().
// The first call starts the watcher. Later ones take no lock and make no system call for pool
// memory, for pages that were covered before, or under Watch::manual.
[[nodiscard]] Coverage cover(Range pages, Watch mode) noexcept;

// A short cut for a plain miss. If it is true, cover() would say Cover::watched, and neither that
// nor pinning() need be called.
[[nodiscard]] bool is_watched(Range pages, Watch mode) noexcept;

// For a cache whose buffers die after one use, in place of cover(): watching them would cost two
// system calls and gain nothing. If this is true, register the pages uncached. It is false when
// they come a second time, when they are watched or a pool's anyway, and without hooks.
[[nodiscard]] bool defer_watching(Range pages, Watch mode) noexcept;
// Whether defer_watching() was true of some of these pages, and they are still there.
[[nodiscard]] bool was_deferred(Range pages) noexcept;

// Whether one pool or more own all of the range.
[[nodiscard]] bool is_owned(Range range) noexcept;

// Call before every pin of host memory, cached or not: a pool must not give pinned pages back. If
// it fails, do not pin. If it returns true, and only then, call unpinned() with the same range once
// the pages are unpinned or the pin has failed. A pool's pages are watched from here on, and
// become huge pages first if `collapse` allows it.
Result<bool> pinning(Range pages, Watch mode, bool collapse = true) noexcept;
void unpinned(Range pages) noexcept;

struct SystemCall;

// A page lock makes madvise() fail, and mremap() either fail or carry the lock to pages that no
// entry has. So the hooks leave such a call on watched `pages` to this function, which makes it
// without pinyard's locks and returns its result. It must be safe inside a hook.
using LockLifter = long (*)(Range pages, const SystemCall& call) noexcept;
void set_lock_lifter(LockLifter lifter) noexcept;

}  // namespace pinyard::watch
