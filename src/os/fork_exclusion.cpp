#include "os/fork_exclusion.hpp"

#include <pthread.h>

#include <mutex>

namespace pinyard::os {
namespace {

constinit std::mutex fork_mutex;

void lock_fork_mutex() noexcept { fork_mutex.lock(); }
void unlock_fork_mutex() noexcept { fork_mutex.unlock(); }

// At load, because a fork() that has begun does not run a handler that is added meanwhile.
[[gnu::constructor]] void install_fork_exclusion() noexcept {
  ::pthread_atfork(lock_fork_mutex, unlock_fork_mutex, unlock_fork_mutex);
}

}  // namespace

ForkExclusion::ForkExclusion() noexcept { lock_fork_mutex(); }
ForkExclusion::~ForkExclusion() { unlock_fork_mutex(); }

}  // namespace pinyard::os
