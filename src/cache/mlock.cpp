#include <pinyard/registrars/mlock.hpp>

#include <sys/mman.h>

#include <map>

#include "base/failure.hpp"
#include "base/lifetime.hpp"
#include "base/mutex.hpp"
#include "cache/request.hpp"
#include "os/fork.hpp"
#include "os/pages.hpp"
#include "os/raw_syscall.hpp"

namespace pinyard::cache {
namespace {

// Raw calls, because sanitizers turn mlock() into nothing. The result is an errno.
int call_on(long number, Range pages, long argument = 0) noexcept {
  return static_cast<int>(-os::raw_syscall(number, static_cast<long>(pages.begin),
                                           static_cast<long>(pages.size()), argument));
}

// Locking and faulting in are separate steps, since mlock() says ENOMEM for the limit, for a hole
// and for missing rights alike, and never checks write access.
int lock_pages(Range pages, bool writable) noexcept {
  const int error = call_on(SYS_mlock2, pages, MLOCK_ONFAULT);
  if (error == ENOSYS) return call_on(SYS_mlock, pages);
  if (error == ENOMEM && call_on(SYS_msync, pages, MS_ASYNC) == ENOMEM) return EFAULT;
  // Before Linux 5.18, pages that cannot be read are locked and still give ENOMEM.
  const bool locked = error == ENOMEM && call_on(SYS_msync, pages, MS_INVALIDATE) == EBUSY;
  if (locked && os::populate(pages, false) == EFAULT) return EFAULT;
  return error != 0 ? error : os::populate(pages, writable);
}

// munlock() stops at the first hole, and some pages of a stale entry may be gone. Halving finds
// the rest; MS_INVALIDATE does nothing but tell, across holes, whether a lock is left.
void unlock_pages(Range pages) noexcept {
  if (call_on(SYS_munlock, pages) != ENOMEM || pages.size() <= os::page_size()) return;
  if (call_on(SYS_msync, pages, MS_INVALIDATE) != EBUSY) return;
  const std::uintptr_t middle = pages.begin + align_down(pages.size() / 2, os::page_size());
  unlock_pages({pages.begin, middle});
  unlock_pages({middle, pages.end});
}

// How many registrations lock each page of the process.
class PageLocks {
 public:
  int lock(Range pages, bool writable) {
    count(pages);
    // Even pages that are counted already: they may have been mapped anew since. Faulting them in
    // can wait for a disk, so the mutex is not held; the count keeps others from unlocking them.
    const int error = lock_pages(pages, writable);
    if (error != 0) unlock(pages);
    return error;
  }

  void unlock(Range pages) noexcept {
    const Lock guard(mutex_);
    release(pages);
  }

 private:
  struct Run {  // of pages, from its key to the next
    std::size_t locks = 0;
    std::size_t edges = 0;  // registrations that begin or end at its key
  };
  using Runs = std::map<std::uintptr_t, Run>;

  void count(Range pages) {
    const Lock guard(mutex_);
    const auto first = add_edge(pages.begin);
    AtScopeEnd undo([&]() PINYARD_UNCHECKED_LOCKING { remove_edge(first); });
    const auto last = add_edge(pages.end);
    undo.dismiss();
    for (auto run = first; run != last; ++run) ++run->second.locks;
  }

  Runs::iterator add_edge(std::uintptr_t address) PINYARD_REQUIRES(mutex_) {
    const auto [run, added] = runs_.try_emplace(address);
    if (added && run != runs_.begin()) run->second.locks = std::prev(run)->second.locks;
    ++run->second.edges;
    return run;
  }

  void remove_edge(Runs::iterator run) noexcept PINYARD_REQUIRES(mutex_) {
    if (--run->second.edges == 0) runs_.erase(run);
  }

  void release(Range pages) noexcept PINYARD_REQUIRES(mutex_) {
    const auto first = runs_.find(pages.begin);
    const auto last = runs_.find(pages.end);
    if (first == runs_.end() || last == runs_.end()) return;  // not a key of this process
    for (auto run = first; run != last; ++run) {
      if (--run->second.locks == 0) unlock_pages({run->first, std::next(run)->first});
    }
    remove_edge(first);
    remove_edge(last);
  }

  Mutex mutex_;
  Runs runs_ PINYARD_GUARDED_BY(mutex_);
};

constinit os::PerProcess<PageLocks> page_locks;  // a child inherits no locks

}  // namespace
}  // namespace pinyard::cache

namespace pinyard {

Result<MlockRegistrar::Key> MlockRegistrar::pin(const PinRequest& request) noexcept {
  if (request.range.memory() != Memory::host) {
    return Error::literal(Errc::unsupported, "mlock takes only host memory");
  }
  PINYARD_TRY(checked_range(request.range));
  const Range pages = cache::pages_of(Range::of(request.range));
  return guarded([&]() -> Result<Key> {
    const int error = cache::page_locks->lock(pages, !allows(Access::remote_read, request.access));
    if (error != 0) return pin_error("mlock", error);
    return Key{pages.begin, pages.size()};
  });
}

void MlockRegistrar::unpin(const Key& key) noexcept {
  if (auto* locks = cache::page_locks.existing()) locks->unlock(Range::of(key.address, key.size));
}

// Each locked range can split a mapping in three, and a process may have 65,530 by default.
RegistrarLimits MlockRegistrar::limits() noexcept { return {.max_entries = 16384}; }

}  // namespace pinyard
