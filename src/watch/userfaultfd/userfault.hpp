// The kernel's own news of unmapped and emptied ranges. Areas are registered in write-protect mode
// and never protected, so no page fault ever waits for us.
#pragma once

#include <atomic>
#include <functional>

#include <pinyard/result.hpp>

#include "os/descriptor.hpp"
#include "os/thread.hpp"
#include "watch/events/events.hpp"
#include "watch/events/kernel.hpp"

namespace pinyard::watch {

class Userfault {
 public:
  // The reader calls `on_needless_event` for a loss that no cache asked to hear of.
  Userfault(Events& events, std::function<void(Range)> on_needless_event) noexcept
      : events_(events), on_needless_event_(std::move(on_needless_event)) {}

  static Result<os::Descriptor> open_descriptor() noexcept;

  // Not from two threads at once. start() ends with a real unmap, which must be seen.
  Result<void> start();
  void stop() noexcept;
  void close_in_child() noexcept { descriptor_.close(); }

  // All below is safe inside a hook.
  [[nodiscard]] bool running() const noexcept { return descriptor_.get() >= 0; }
  int watch(Range area) const noexcept;  // 0 or an errno; EBUSY: another userfaultfd has it
  // Old kernels let anyone unregister any area, so the first is only for one known to be ours.
  bool unwatch(Range area) const noexcept;
  bool unwatch_if_ours(Range area) const noexcept { return watch(area) == 0 && unwatch(area); }

  // Waits until the reader has every change that began before this call. The kernel only says
  // whether any change is pending, so a storm of them makes it give up.
  [[nodiscard]] bool await_events() const noexcept;
  // The same, and reports these whole pages as lost if they are no longer registered.
  [[nodiscard]] bool await_events(Range watched) const noexcept;

 private:
  void read_events(int descriptor) noexcept;
  bool report_messages(int descriptor) noexcept;  // false: the reader is to end
  [[nodiscard]] long probe_when_quiet(Range range) const noexcept;
  Result<void> test_self() noexcept;

  Events& events_;
  const std::function<void(Range)> on_needless_event_;
  KeptDescriptor descriptor_;
  Range wakeup_page_;  // a watched page, whose unmap wakes the reader without any descriptor
  os::ServiceThread reader_;
  std::atomic<bool> reader_ready_{false};
  std::atomic<bool> stopping_{false};
  std::atomic<int> pending_changes_seen_{0};  // counted only during the self-test
};

}  // namespace pinyard::watch
