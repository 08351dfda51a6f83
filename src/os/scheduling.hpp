// Where, and at what priority, the library's threads run.
#pragma once

#include <string>

#include "base/text.hpp"

namespace pinyard::os {

// The setting threads.cores. The text lives as long as the process; empty means the process's own.
void set_thread_cores(const std::string& list) noexcept;

// A new thread inherits the cores, policy and nice value of whichever thread starts it. That may be
// a pinned real-time poller, behind which ours would never run.
class Scheduling {
 public:
  Scheduling();  // may throw std::bad_alloc

  // As far as the kernel allows. Allocates nothing. False if it refused the cores of the setting.
  bool apply_to_this_thread() const noexcept;

 private:
  CoreSet named_;
  CoreSet of_process_;
};

}  // namespace pinyard::os
