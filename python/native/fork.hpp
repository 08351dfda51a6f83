#pragma once

#include <atomic>

namespace pinyard::python {

// Counts up in each forked child.
extern std::atomic<unsigned> fork_count;

// From now on, the child of os.fork() gets a reference of its own to each block that it inherits.
// Call it after the library has made a pool or an endpoint, and so installed its own handlers: then
// its threads are free to serve the child while ours wait.
void watch_forks();
void bind_fork_hooks();

}  // namespace pinyard::python
