// A child gets private copies of the blocks, as of the fork, and never the shared pages.
#pragma once

#include <sched.h>

namespace pinyard::heap {

// Ours come first: their snapshot follows all other preparing, and is in place before any other
// handler runs in the child.
void install_fork_handlers() noexcept;

void before_fork() noexcept;
void after_fork_in_parent() noexcept;
void after_bare_fork_in_child() noexcept;  // where libc's own state has not been mended

// For a call that forks and runs no handler; it answers 0 in the child.
template <class Fork>
long fork_with_snapshot(Fork fork) noexcept {
  before_fork();
  const long result = fork();
  result == 0 ? after_bare_fork_in_child() : after_fork_in_parent();
  return result;
}

}  // namespace pinyard::heap
