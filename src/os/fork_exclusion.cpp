#include "os/fork_exclusion.hpp"

#include "base/deadline.hpp"
#include "os/fork_handlers.hpp"
#include "os/futex.hpp"

namespace pinyard::os {
namespace {

// Threads inside a ForkExclusion in the low half, and threads inside fork() in the high half.
constexpr std::uint32_t one_call = 1;
constexpr std::uint32_t one_fork = 1U << 16U;
constinit std::atomic<std::uint32_t> calls_and_forks{0};
// Only a thread's outermost call or fork is counted, so that it never waits for itself.
[[gnu::tls_model("initial-exec")]] constinit thread_local std::uint32_t section_depth = 0;
[[gnu::tls_model("initial-exec")]] constinit thread_local std::uint32_t section_kind = 0;

// A side that waits holds nobody up: the newcomer may have the lock that a call in progress needs.
void enter_section(std::uint32_t kind) noexcept {
  if (section_depth++ != 0) return;
  section_kind = kind;
  const std::uint32_t other_side = kind == one_call ? ~(one_fork - 1) : one_fork - 1;
  const Deadline deadline{std::chrono::seconds{2}};
  for (std::uint32_t seen = calls_and_forks.load();; seen = calls_and_forks.load()) {
    if ((seen & other_side) != 0 && !deadline.passed()) {
      futex_wait(calls_and_forks, seen, FutexScope::process, deadline.left());
    } else if (calls_and_forks.compare_exchange_strong(seen, seen + kind)) {
      return;
    }
  }
}

void leave_section() noexcept {
  if (--section_depth != 0) return;
  calls_and_forks.fetch_sub(section_kind);
  futex_wake(calls_and_forks, FutexScope::process);
}

void begin_fork() noexcept { enter_section(one_fork); }
void forget_other_threads() noexcept {
  calls_and_forks.store(--section_depth != 0 ? section_kind : 0);
}

[[gnu::constructor]] void make_fork_wait_for_calls() noexcept {
  static constexpr ForkHandlers handlers{begin_fork, leave_section, forget_other_threads};
  set_fork_handlers(ForkStep::exclusion, handlers);
}

}  // namespace

ForkExclusion::ForkExclusion() noexcept { enter_section(one_call); }
ForkExclusion::~ForkExclusion() { leave_section(); }

}  // namespace pinyard::os
