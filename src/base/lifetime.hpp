#pragma once

#include <cstddef>
#include <new>
#include <utility>

namespace pinyard {

// A static that is never destroyed, since threads and hooks may still use it during exit.
template <class T>
class Immortal {
 public:
  template <class... Arguments>
  explicit Immortal(Arguments&&... arguments) {
    new (storage_) T(std::forward<Arguments>(arguments)...);
  }
  Immortal(const Immortal&) = delete;
  Immortal& operator=(const Immortal&) = delete;

  T& operator*() noexcept { return *std::launder(reinterpret_cast<T*>(storage_)); }
  T* operator->() noexcept { return &**this; }

 private:
  alignas(T) std::byte storage_[sizeof(T)];
};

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
