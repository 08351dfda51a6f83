#pragma once

#include <pthread.h>

#include <cstddef>
#include <new>
#include <utility>

namespace pinyard {

// The one T of the process, made at first use and never destroyed, since threads and hooks may
// still use it during exit. A fork() during the first use of a function-local static leaves its
// guard locked in the child; pthread_once() starts afresh there.
template <class T>
T& immortal() noexcept {
  alignas(T) static std::byte storage[sizeof(T)];
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  ::pthread_once(&once, [] { new (storage) T; });
  return *std::launder(reinterpret_cast<T*>(storage));
}

// Runs an action at the end of the scope, unless dismissed.
template <class Action>
class [[nodiscard]] AtScopeEnd {
 public:
  explicit AtScopeEnd(Action action) noexcept : action_{std::move(action)} {}
  AtScopeEnd(const AtScopeEnd&) = delete;
  AtScopeEnd& operator=(const AtScopeEnd&) = delete;
  ~AtScopeEnd() {
    if (armed_) action_();
  }
  void dismiss() noexcept { armed_ = false; }

 private:
  Action action_;
  bool armed_ = true;
};

}  // namespace pinyard
