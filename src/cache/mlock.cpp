#include <pinyard/registrars/mlock.hpp>

#include <map>
#include <utility>

#include "base/failure.hpp"
#include "base/lifetime.hpp"
#include "base/mutex.hpp"
#include "cache/lock_owners.hpp"
#include "cache/request.hpp"
#include "os/fork.hpp"
#include "os/pages.hpp"
#include "watch/hooks/patch.hpp"
#include "watch/watch.hpp"

namespace pinyard::cache {
namespace {

// How many registrations need each page of the process, and whether pinyard locked it.
class PageLocks {
 public:
  // Locking and faulting in are separate steps, since mlock() says ENOMEM for the limit, for a hole
  // and for missing rights alike, and never checks write access.
  int lock(Range pages, bool writable) {
    count(pages);
    AtScopeEnd undo([&] { unlock(pages); });
    int error = lock_unlocked_parts(pages);
    // It can wait for a disk, so the mutex is not held; the count keeps others from unlocking.
    if (error == 0) error = os::populate(pages, writable);
    if (error == 0) undo.dismiss();
    return error;
  }

  void unlock(Range pages) noexcept {
    const Lock guard(mutex_);
    const auto first = runs_.find(pages.begin);
    const auto last = runs_.find(pages.end);
    if (first == runs_.end() || last == runs_.end()) return;  // not a key of this process
    notice_mlockall();
    for (auto run = first; run != last; ++run) {
      if (--run->second.locks == 0 && std::exchange(run->second.ours, false)) {
        unlock_marked({run->first, std::next(run)->first});
      }
    }
    --first->second.edges;
    --last->second.edges;
    join_runs(pages);
  }

  // See watch::LockLifter. The mutex's owner may wait for a lock of malloc's that this thread has.
  long run_unlocked(Range pages, const watch::SystemCall& call) noexcept PINYARD_UNCHECKED_LOCKING {
    const auto locked = [&]() PINYARD_UNCHECKED_LOCKING { return mutex_.try_lock(); };
    if (!has_lock(pages) || !watch::wait_until(locked, std::chrono::milliseconds{50})) {
      return call.run();
    }
    notice_mlockall();
    for_each_of_ours(pages, [](Run& run, Range part) { run.lifted = try_unlock_marked(part); });
    const long result = call.run();
    const bool moved = result > 0 && static_cast<std::uintptr_t>(result) != pages.begin;
    for_each_of_ours(pages, [&](const Run& run, Range part) {
      if (run.lifted && !moved) lock_marked(part);
    });
    mutex_.unlock();
    return result;
  }

 private:
  struct Run {  // of pages, from its key to the next
    std::size_t locks = 0;
    bool ours = false;      // the pages were not locked when a registration came
    std::size_t edges = 0;  // registrations that begin or end at its key
    bool lifted = false;    // only within run_unlocked()
  };
  using Runs = std::map<std::uintptr_t, Run>;

  template <class Visit>
  void for_each_of_ours(Range pages, Visit visit) noexcept PINYARD_REQUIRES(mutex_) {
    auto run = runs_.upper_bound(pages.begin);
    if (run != runs_.begin()) --run;
    for (; run != runs_.end() && run->first < pages.end; ++run) {
      if (run->second.ours) {
        visit(run->second, pages.intersection({run->first, std::next(run)->first}));
      }
    }
  }

  void count(Range pages) {
    const Lock guard(mutex_);
    AtScopeEnd tidy([&]() PINYARD_UNCHECKED_LOCKING { join_runs(pages); });
    const auto first = split_at(pages.begin);
    const auto last = split_at(pages.end);
    ++first->second.edges;
    ++last->second.edges;
    for (auto run = first; run != last; ++run) ++run->second.locks;
  }

  // Even of pages that are counted already: they may have been mapped anew since.
  int lock_unlocked_parts(Range pages) {
    const Lock guard(mutex_);
    notice_mlockall();
    for (Range part = first_unlocked(pages); !part.empty();
         part = first_unlocked({part.end, pages.end})) {
      const auto last = split_at(part.end);
      for (auto run = split_at(part.begin); run != last; ++run) run->second.ours = true;
      if (const int error = lock_marked(part); error != 0) return error;
    }
    join_runs(pages);
    return 0;
  }

  // It makes every lock the program's, and with MCL_ONFAULT it leaves our marks in place.
  void notice_mlockall() noexcept PINYARD_REQUIRES(mutex_) {
    const bool was_locked = std::exchange(all_locked_, is_process_locked());
    if (was_locked || !all_locked_) return;
    for (auto& [address, run] : runs_) run.ours = false;
  }

  Runs::iterator split_at(std::uintptr_t address) PINYARD_REQUIRES(mutex_) {
    const auto [run, added] = runs_.try_emplace(address);
    if (added && run != runs_.begin()) {
      run->second = {std::prev(run)->second.locks, std::prev(run)->second.ours};
    }
    return run;
  }

  void join_runs(Range pages) noexcept PINYARD_REQUIRES(mutex_) {
    for (auto run = runs_.lower_bound(pages.begin);
         run != runs_.end() && run->first <= pages.end;) {
      const bool ours_before = run != runs_.begin() && std::prev(run)->second.ours;
      const bool needless = run->second.edges == 0 && run->second.ours == ours_before;
      run = needless ? runs_.erase(run) : std::next(run);
    }
  }

  Mutex mutex_;
  Runs runs_ PINYARD_GUARDED_BY(mutex_);
  bool all_locked_ PINYARD_GUARDED_BY(mutex_) = false;
};

constinit os::PerProcess<PageLocks> page_locks;  // a child inherits no locks

long run_unlocked(Range pages, const watch::SystemCall& call) noexcept {
  PageLocks* locks = page_locks.existing();
  return locks != nullptr ? locks->run_unlocked(pages, call) : call.run();
}

}  // namespace
}  // namespace pinyard::cache

namespace pinyard {

Result<MlockRegistrar::Key> MlockRegistrar::pin(const PinRequest& request) noexcept {
  if (request.range.memory() != Memory::host) {
    return Error::literal(Errc::unsupported, "mlock takes only host memory");
  }
  PINYARD_TRY(checked_range(request.range));
  const Range pages = cache::pages_of(Range::of(request.range));
  watch::set_lock_lifter(cache::run_unlocked);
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
RegistrarLimits MlockRegistrar::limits() noexcept {
  return {.max_entries = 16384, .local_only = true};
}

}  // namespace pinyard
