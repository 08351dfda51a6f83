#include "ranges/futex_mutex.hpp"

#include <sched.h>

namespace pinyard::ranges {

void FutexMutex::wait() noexcept {
  for (int spin = 0; spin < spins; ++spin) {
    os::cpu_relax();
    if (word_.load(std::memory_order_relaxed) == 0 && try_lock()) return;
  }
  ++sleepers_;
  const bool will_be_woken = heavy_fence();
  while (!try_lock()) {
    will_be_woken ? os::futex_wait(word_, 1, os::FutexScope::process) : void(sched_yield());
  }
  --sleepers_;
}

}  // namespace pinyard::ranges
