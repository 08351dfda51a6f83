#include "faults/system_calls.hpp"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <thread>
#include <vector>

#include "faults/fault.hpp"

namespace pinyard::test {
namespace {

// With sound arguments the kernel never refuses these, nor a removal from an epoll set. The library
// writes only to eventfds.
constexpr auto infallible_calls = std::to_array<long>({
#ifdef SYS_epoll_wait
    SYS_epoll_wait,
#endif
    SYS_epoll_pwait, SYS_brk, SYS_clock_gettime, SYS_clock_nanosleep, SYS_close, SYS_exit,
    SYS_exit_group, SYS_futex, SYS_geteuid, SYS_getpid, SYS_gettid, SYS_munmap, SYS_rseq,
    SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_sched_yield, SYS_set_robust_list, SYS_write});

constexpr auto descriptor_making_calls =
    std::to_array<long>({SYS_accept4, SYS_epoll_create1, SYS_eventfd2, SYS_memfd_create, SYS_openat,
                         SYS_socket, SYS_socketpair, SYS_userfaultfd});

int shortage_for(long call) {
  if (call == SYS_clone || call == SYS_clone3) return EAGAIN;
  return std::ranges::count(descriptor_making_calls, call) != 0 ? EMFILE : ENOMEM;
}

// It allocates nothing and takes no lock, since the thread that it answers may hold any.
void answer_system_calls(int listener) {
  for (;;) {
    seccomp_notif call{};
    if (::ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) != 0) continue;
    seccomp_notif_resp answer{.id = call.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
    Fault* fault = current_fault;
    const bool removal = call.data.nr == SYS_epoll_ctl && call.data.args[1] == EPOLL_CTL_DEL;
    if (fault != nullptr && !removal && fault->strikes(Failing::system_call)) {
      fault->system_call = call.data.nr;
      answer = {.id = call.id, .error = -shortage_for(call.data.nr)};
    }
    ::ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer);
  }
}

int install_notifying_filter() {
  std::vector<sock_filter> code{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr))};
  for (std::size_t i = 0; i < infallible_calls.size(); ++i) {
    const auto to_the_end = static_cast<__u8>(infallible_calls.size() - i);
    code.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, static_cast<__u32>(infallible_calls[i]),
                            to_the_end, 0));
  }
  code.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF));
  code.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
  const sock_fprog filter{static_cast<unsigned short>(code.size()), code.data()};
  ::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  return static_cast<int>(
      ::syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &filter));
}

}  // namespace

bool supervise_system_calls() {
  constexpr int pending = -2;
  static std::atomic<int> listener{pending};
  // Before the filter, which it must not inherit.
  std::thread{[] {
    listener.wait(pending);
    if (listener >= 0) answer_system_calls(listener);
  }}.detach();
  listener = install_notifying_filter();
  listener.notify_one();
  return listener >= 0;
}

}  // namespace pinyard::test
