// Starts the watchers that work here, and keeps track of how far they can be trusted.
#pragma once

#include <atomic>
#include <vector>

#include "base/mutex.hpp"
#include "component/watcher.hpp"
#include "watch/admission.hpp"
#include "watch/delivery.hpp"
#include "watch/status.hpp"

namespace pinyard::watch {

class Fallback {
 public:
  // What can be relied on for one mode, or that the mode has not been started.
  enum class Reach : std::uint8_t {
    untried,
    none,
    all,
    all_but_the_heap,
    none_unless_vouched,  // the hooks work alone, and nobody has said that libc makes every call
  };

  Fallback(Events& events, Delivery& delivery, Admission& admission) noexcept
      : events_(events), delivery_(delivery), admission_(admission) {}

  [[nodiscard]] Reach reach(Watch mode) const noexcept {
    return (mode == Watch::automatic ? automatic_ : mode == Watch::hooks ? hooks_ : strict_).load();
  }

  // Patches libc, once, so that the hooks see who maps each buffer from now on. It starts no thread
  // and tests nothing: start() reports a failure. May throw std::bad_alloc.
  void prepare();

  // Opens and tests the watchers that `mode` uses, once. May throw std::bad_alloc.
  void start(Watch mode);
  Status status() noexcept;

  // After somebody has rewritten libc's code. Does nothing while another thread is at it.
  void retest_hooks() noexcept;

  // Forgets all watched memory and closes the watchers, until the next start().
  void stop() noexcept;

 private:
  using Use = component::Use<component::Watcher>;

  Result<void> open(component::Watcher& watcher) PINYARD_REQUIRES(mutex_);
  void choose_level() noexcept PINYARD_REQUIRES(mutex_);

  Events& events_;
  Delivery& delivery_;
  Admission& admission_;
  Mutex mutex_;  // before Delivery's
  std::vector<Use> uses_ PINYARD_GUARDED_BY(mutex_);
  Status status_ PINYARD_GUARDED_BY(mutex_);
  bool patched_ PINYARD_GUARDED_BY(mutex_) = false;
  std::atomic<bool> prepared_{false};
  std::atomic<Reach> hooks_{Reach::untried};
  std::atomic<Reach> strict_{Reach::untried};
  std::atomic<Reach> automatic_{Reach::untried};
};

}  // namespace pinyard::watch
