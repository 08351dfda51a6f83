// A mutex whose use clang checks.
#pragma once

#include <mutex>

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

// Waits with std::condition_variable_any.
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

}  // namespace pinyard
