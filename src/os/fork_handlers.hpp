// Everything that the library does around fork(), in one order.
#pragma once

#include <cstdint>

namespace pinyard::os {

// Steps prepare from first to last, and finish in the parent or the child from last to first. So
// this is also the order of the locks that they hold across the fork.
enum class ForkStep : std::uint8_t {
  unshared_descriptors,  // the child closes its copies
  thread_caches,         // the child forgets the pools' caches of its one thread
  watcher,               // the child closes the parent's userfaultfd, and shuts its gate
  libc_code,             // no child is born with a half-written hook
  standard_fds,          // the child closes the placeholders of other threads
  exclusion,             // waits for calls that hold one of libc's locks
  generation,            // the child's first act: all inherited objects become inert
};

struct ForkHandlers {
  void (*prepare)() noexcept = nullptr;
  void (*parent)() noexcept = nullptr;
  void (*child)() noexcept = nullptr;
};

// `handlers` lives for ever, and setting it again does nothing. A fork that has begun may miss the
// `prepare` of a new step and still run its `parent` or `child`; a step that cannot bear that is
// set at load.
void set_fork_handlers(ForkStep step, const ForkHandlers& handlers) noexcept;

// Runs `action` once before each fork: before all steps, and before the handlers of each library
// that has installed some so far. Each call takes a handler of libc's, which cannot be removed.
void run_first_at_fork(void (*action)() noexcept) noexcept;

}  // namespace pinyard::os
