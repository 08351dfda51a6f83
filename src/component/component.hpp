// What every exchangeable part of the library has in common.
#pragma once

#include <atomic>
#include <cstdint>
#include <string_view>
#include <utility>

#include <pinyard/result.hpp>

#include "base/failure.hpp"
#include "base/mutex.hpp"
#include "os/fork.hpp"

namespace pinyard::component {

enum class Kind : std::uint8_t { watcher, backing, heap, mechanism, device };

std::string_view kind_name(Kind kind) noexcept;

// The strings live as long as the process.
struct Description {
  std::string_view name;  // lower case; unique within its kind
  std::string_view version = "1.0";
  int priority = 0;               // 0 to 100; the highest that can run is chosen
  bool checkpoint_ready = false;  // otherwise checkpoint(prepare) refuses while it is open
};

// Each kind derives an interface from this class, and names itself there in
// `static constexpr Kind component_kind`. A component is never destroyed.
class Component {
 public:
  Component(const Component&) = delete;
  Component& operator=(const Component&) = delete;
  virtual ~Component() = default;

  Kind kind() const noexcept { return kind_; }
  std::string_view name() const noexcept { return description_.name; }
  std::string_view version() const noexcept { return description_.version; }
  int priority() const noexcept { return description_.priority; }
  bool checkpoint_ready() const noexcept { return description_.checkpoint_ready; }
  bool is_open() noexcept;

  // Success if it can run here; otherwise the reason, and the cure where there is one. describe()
  // asks on any thread, open or not, so this starts no thread and patches nothing.
  virtual Result<void> query() { return {}; }

 protected:
  constexpr Component(Kind kind, const Description& description) noexcept
      : kind_{kind}, description_{description} {}

  // The first Use opens and the last one closes, never both at once. A forked child has no Use of
  // its own yet, so there open() comes again without a close().
  virtual Result<void> open() { return {}; }
  virtual void close() noexcept {}

 private:
  template <class T>
  friend class Use;

  struct Users {
    Mutex mutex;  // held across open() and close(), and to change the count
    std::atomic<std::size_t> count{0};
  };

  Result<void> add_user();
  void remove_user() noexcept;

  Kind kind_;
  Description description_;
  os::PerProcess<Users> users_;
};

// Keeps a component open. It is inert in a forked child.
template <class T>
class Use {
 public:
  // Fails with the reason from query() or open(). May throw std::bad_alloc.
  static Result<Use> open(T& component) {
    PINYARD_TRY(static_cast<Component&>(component).add_user());
    return Use{component};
  }

  Use() noexcept = default;
  Use(Use&& other) noexcept
      : component_{std::exchange(other.component_, nullptr)}, mark_{other.mark_} {}
  Use& operator=(Use other) noexcept {
    std::swap(component_, other.component_);
    std::swap(mark_, other.mark_);
    return *this;
  }
  ~Use() {
    if (component_ && !mark_.inherited()) static_cast<Component*>(component_)->remove_user();
  }

  explicit operator bool() const noexcept { return component_ != nullptr; }
  T& operator*() const noexcept { return *component_; }
  T* operator->() const noexcept { return component_; }

 private:
  explicit Use(T& component) noexcept : component_{&component} {}

  T* component_ = nullptr;
  os::ForkMark mark_;
};

}  // namespace pinyard::component
