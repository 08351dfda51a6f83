#include "backends/xpmem/bus_guard.hpp"

#include <pthread.h>

#include <atomic>
#include <csetjmp>
#include <csignal>

#include "base/failure.hpp"
#include "base/sanitizers.hpp"
#include "os/fork_exclusion.hpp"

namespace pinyard::backends::xpmem {
namespace {

struct GuardedCopy {
  Range attached;
  sigjmp_buf escape;
};

// Initial-exec, so that reading it in a handler never allocates.
constinit thread_local GuardedCopy* copy_in_progress [[gnu::tls_model("initial-exec")]] = nullptr;
struct sigaction earlier_action;
int install_failure = 0;

void pass_on(int signal, siginfo_t* info, void* context) {
  const bool sent_by_a_process = info->si_code <= 0;
  if (earlier_action.sa_handler == SIG_IGN && sent_by_a_process) return;
  if (earlier_action.sa_handler == SIG_DFL || earlier_action.sa_handler == SIG_IGN) {
    (void)std::signal(signal, SIG_DFL);
    (void)std::raise(signal);
    return;
  }
  // Give it what the kernel would have. Returning from this handler restores the mask.
  sigset_t blocked = earlier_action.sa_mask;
  if ((earlier_action.sa_flags & SA_NODEFER) == 0) ::sigaddset(&blocked, signal);
  ::pthread_sigmask(SIG_BLOCK, &blocked, nullptr);
  if ((earlier_action.sa_flags & SA_RESETHAND) != 0) (void)std::signal(signal, SIG_DFL);
  if ((earlier_action.sa_flags & SA_SIGINFO) != 0) {
    earlier_action.sa_sigaction(signal, info, context);
  } else {
    earlier_action.sa_handler(signal);
  }
}

void on_bus_error(int signal, siginfo_t* info, void* context) {
  GuardedCopy* copy = copy_in_progress;
  if (copy != nullptr && info->si_code > 0 &&
      copy->attached.contains(reinterpret_cast<std::uintptr_t>(info->si_addr))) {
    ::siglongjmp(copy->escape, 1);
  }
  pass_on(signal, info, context);
}

void install_handler() noexcept {
  struct sigaction action {};
  action.sa_sigaction = on_bus_error;
  // With the signal left unblocked, the escape need not save or restore the mask: no system call.
  action.sa_flags = SA_SIGINFO | SA_NODEFER | SA_ONSTACK | SA_RESTART;
  if (::sigaction(SIGBUS, nullptr, &earlier_action) != 0 ||
      ::sigaction(SIGBUS, &action, nullptr) != 0) {
    install_failure = errno;
  }
}

}  // namespace

Result<void> install_bus_guard() noexcept {
  static constinit pthread_once_t once = PTHREAD_ONCE_INIT;
  const os::ForkExclusion exclusion;  // a child would install the handler on top of itself
  ::pthread_once(&once, install_handler);
  if (install_failure == 0) return {};
  return system_failure(install_failure, "cannot handle SIGBUS");
}

bool run_guarded(Range attached, void (*body)(void*), void* argument) noexcept {
  GuardedCopy copy;
  copy.attached = attached;
  constexpr int saves_mask = under_tsan ? 1 : 0;  // TSan blocks the signal in every handler
  if (sigsetjmp(copy.escape, saves_mask) != 0) {
    copy_in_progress = nullptr;
    return false;
  }
  copy_in_progress = &copy;
  std::atomic_signal_fence(std::memory_order_seq_cst);  // pairs with the handler, on this thread
  body(argument);
  std::atomic_signal_fence(std::memory_order_seq_cst);
  copy_in_progress = nullptr;
  return true;
}

}  // namespace pinyard::backends::xpmem
