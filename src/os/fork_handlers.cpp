#include "os/fork_handlers.hpp"

#include <pthread.h>

#include <array>
#include <atomic>
#include <utility>

namespace pinyard::os {
namespace {

using Handler = void (*)() noexcept;

constexpr std::size_t fork_step_count = static_cast<std::size_t>(ForkStep::generation) + 1;
constinit std::array<std::atomic<const ForkHandlers*>, fork_step_count> fork_steps{};

constinit std::atomic<Handler> first_action{nullptr};
[[gnu::tls_model("initial-exec")]] constinit thread_local bool first_action_ran = false;

void run_step(std::size_t step, Handler ForkHandlers::*phase) noexcept {
  const ForkHandlers* handlers = fork_steps[step].load();
  if (handlers != nullptr && handlers->*phase != nullptr) (handlers->*phase)();
}

void prepare_steps() noexcept {
  for (std::size_t step = 0; step < fork_step_count; ++step) run_step(step, &ForkHandlers::prepare);
}

template <Handler ForkHandlers::*phase>
void finish_steps() noexcept {
  for (std::size_t step = fork_step_count; step-- > 0;) run_step(step, phase);
  first_action_ran = false;
}

// Only the newest copy of this handler acts: the older ones run after drivers have taken locks.
void run_first_action() noexcept {
  if (!std::exchange(first_action_ran, true)) first_action.load()();
}

// At load, because a fork() that has begun does not run a handler that is added meanwhile.
[[gnu::constructor]] void install_fork_steps() noexcept {
  ::pthread_atfork(prepare_steps, finish_steps<&ForkHandlers::parent>,
                   finish_steps<&ForkHandlers::child>);
}

}  // namespace

void set_fork_handlers(ForkStep step, const ForkHandlers& handlers) noexcept {
  fork_steps[static_cast<std::size_t>(step)].store(&handlers);
}

void run_first_at_fork(Handler action) noexcept {
  first_action.store(action);
  ::pthread_atfork(run_first_action, nullptr, nullptr);
}

}  // namespace pinyard::os
