#include "support/restrictions.hpp"

#include <grp.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <system_error>
#include <vector>

namespace pinyard::test {
namespace {

void require_call(long result, const char* call) {
  if (result != 0) throw std::system_error{errno, std::generic_category(), call};
}

void leave_root_for(uid_t user) {
  if (::geteuid() != 0) return;
  require_call(::setgroups(0, nullptr), "setgroups");
  require_call(::setgid(user), "setgid");
  require_call(::setuid(user), "setuid");
  // A change of user clears both.
  ::prctl(PR_SET_DUMPABLE, 1);
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
}

}  // namespace

void deny_syscalls(std::initializer_list<long> numbers, int errno_value) {
  std::vector<sock_filter> code{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr))};
  for (const long number : numbers) {
    code.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, static_cast<__u32>(number), 0, 1));
    code.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | static_cast<__u32>(errno_value)));
  }
  code.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
  const sock_fprog filter{static_cast<unsigned short>(code.size()), code.data()};
  require_call(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "prctl");
  require_call(::syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &filter),
               "seccomp");
}

void become_ordinary_user() { leave_root_for(65534); }

void limit_memlock(std::size_t bytes) {
  const rlimit limit{bytes, bytes};
  require_call(::setrlimit(RLIMIT_MEMLOCK, &limit), "setrlimit");
  leave_root_for(static_cast<uid_t>(50000 + ::getpid() % 10000));
}

}  // namespace pinyard::test
