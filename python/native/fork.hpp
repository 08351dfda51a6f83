// What the child of os.fork() gets of its parent's blocks and channel ends.
#pragma once

#include <atomic>
#include <set>

namespace pinyard::python {

// Counts up in each forked child.
extern std::atomic<unsigned> fork_count;

// From now on, the child of os.fork() gets a reference of its own to each block that it inherits.
// Call it after the library has made a pool or an endpoint, and so installed its own handlers: then
// its threads are free to serve the child while ours wait.
void watch_forks();

// An inbox ends with its last receiver. So a child must have opened its own before fork() returns
// in the parent, which may then close its end or exit. Needs the GIL.
class OpensAtFork {
 public:
  static std::set<OpensAtFork*>& all();

  OpensAtFork() = default;
  OpensAtFork(const OpensAtFork&) = delete;
  OpensAtFork& operator=(const OpensAtFork&) = delete;

  // After a failure, the first use tries again and reports it.
  virtual void open_in_child() noexcept = 0;

 protected:
  ~OpensAtFork() { all().erase(this); }
};

}  // namespace pinyard::python
