// A mutex whose use clang checks.
#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>

#include "base/cancellation.hpp"

#if defined(__clang__)
#define PINYARD_LOCKING(...) __attribute__((__VA_ARGS__))
#else
#define PINYARD_LOCKING(...)
#endif
#define PINYARD_GUARDED_BY(mutex) PINYARD_LOCKING(guarded_by(mutex))
#define PINYARD_REQUIRES(...) PINYARD_LOCKING(requires_capability(__VA_ARGS__))
#define PINYARD_EXCLUDES(...) PINYARD_LOCKING(locks_excluded(__VA_ARGS__))
#define PINYARD_UNCHECKED_LOCKING PINYARD_LOCKING(no_thread_safety_analysis)

namespace pinyard {

class PINYARD_LOCKING(capability("mutex")) Mutex {
 public:
  void lock() noexcept PINYARD_LOCKING(acquire_capability()) { mutex_.lock(); }
  void unlock() noexcept PINYARD_LOCKING(release_capability()) { mutex_.unlock(); }
  bool try_lock() noexcept PINYARD_LOCKING(try_acquire_capability(true)) {
    return mutex_.try_lock();
  }

 private:
  std::mutex mutex_;
};

class PINYARD_LOCKING(scoped_lockable) Lock {
 public:
  explicit Lock(Mutex& mutex) noexcept PINYARD_LOCKING(acquire_capability(mutex)) : mutex_{mutex} {
    mutex_.lock();
  }
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
  ~Lock() PINYARD_LOCKING(release_capability()) { mutex_.unlock(); }

 private:
  Mutex& mutex_;
};

// A condition variable whose waits are no cancellation points.
class Condition {
 public:
  void notify_one() noexcept { variable_.notify_one(); }
  void notify_all() noexcept { variable_.notify_all(); }

  template <class Lockable>
  void wait(Lockable& held) noexcept {
    const CancelDeferred deferred;
    variable_.wait(held);
  }
  template <class Lockable, class Predicate>
  bool wait_for(Lockable& held, std::chrono::nanoseconds longest, Predicate met) noexcept {
    const CancelDeferred deferred;
    return variable_.wait_for(held, longest, met);
  }

 private:
  std::condition_variable_any variable_;
};

}  // namespace pinyard
