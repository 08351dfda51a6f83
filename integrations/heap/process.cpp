// The start of the heap, and the calls that concern the whole process.
#include "process.hpp"

#include <pthread.h>
#include <sys/prctl.h>

#include <cstdarg>

#include "fork.hpp"
#include "heap.hpp"
#include "next.hpp"
#include "operators.hpp"
#include "os/raw_syscall.hpp"
#include "report.hpp"

namespace pinyard::heap {
namespace {

constinit std::optional<pthread_key_t> main_thread_key;

[[gnu::constructor]] void start_heap() noexcept {
  const ErrnoKept kept;
  resolve_operators();
  const service::Options options = service::start();
  counting = options.print_stats;
  if (options.problem != nullptr) return warn("using the ordinary heap: ", options.problem);
  // Without that, realloc() could not tell how much of a small block to copy.
  if (!belongs_to_next_allocator("malloc_usable_size")) return;
  pthread_key_t key{};
  if (::pthread_key_create(&key, [](void*) { is_attached() && service::stop(); }) != 0) return;
  main_thread_key = key;
  stop_service_with_this_thread();
  install_fork_handlers();
  turn_on(options);
}

int answer_of(long result) noexcept {
  if (result >= 0) return static_cast<int>(result);
  errno = static_cast<int>(-result);
  return -1;
}

// For calls that the kernel refuses to a process with threads. One that has been joined still
// counts for a moment.
int call_alone(long number, long first, long second) noexcept {
  long result = os::raw_syscall(number, first, second);
  const auto refused = [&result] { return result == -EINVAL || result == -EUSERS; };
  if (!refused() || !is_attached() || !service::stop()) return answer_of(result);
  const timespec pause{.tv_nsec = 1'000'000};
  for (int tries = 0; tries < 1000 && refused(); ++tries) {
    os::raw_syscall(SYS_nanosleep, os::as_argument(&pause));
    result = os::raw_syscall(number, first, second);
  }
  return answer_of(result);
}

int set_limit(pid_t pid, int resource, const void* limit, void* old) noexcept {
  const auto* wanted = static_cast<const rlimit*>(limit);
  const int result = next().prlimit(pid, resource, wanted, static_cast<rlimit*>(old));
  if (result == 0 && (resource == RLIMIT_AS || resource == RLIMIT_DATA) && wanted != nullptr &&
      wanted->rlim_cur != RLIM_INFINITY && (pid == 0 || pid == ::getpid()) && service::may_call()) {
    close();
  }
  return result;
}

}  // namespace

void stop_service_with_this_thread() noexcept {
  if (main_thread_key) ::pthread_setspecific(*main_thread_key, &main_thread_key);
}

PINYARD_INTERPOSE int unshare(int flags) noexcept { return call_alone(SYS_unshare, flags, 0); }
PINYARD_INTERPOSE int setns(int file, int kind) noexcept {
  return call_alone(SYS_setns, file, kind);
}

// It would make all free space resident, and that of the peers.
PINYARD_INTERPOSE int mlockall(int flags) noexcept {
  close();
  if (is_attached()) service::stop();
  return next().mlockall(flags);
}

PINYARD_INTERPOSE int setrlimit(__rlimit_resource_t resource, const rlimit* limit) noexcept {
  return set_limit(0, resource, limit, nullptr);
}
PINYARD_INTERPOSE int setrlimit64(__rlimit_resource_t resource, const rlimit64* limit) noexcept {
  return set_limit(0, resource, limit, nullptr);
}
PINYARD_INTERPOSE int prlimit(pid_t pid, __rlimit_resource resource, const rlimit* limit,
                              rlimit* old) noexcept {
  return set_limit(pid, resource, limit, old);
}
PINYARD_INTERPOSE int prlimit64(pid_t pid, __rlimit_resource resource, const rlimit64* limit,
                                rlimit64* old) noexcept {
  return set_limit(pid, resource, limit, old);
}

PINYARD_INTERPOSE int prctl(int option, ...) noexcept {
  va_list rest;
  va_start(rest, option);
  std::array<long, 4> given{};
  for (long& each : given) each = va_arg(rest, long);
  va_end(rest);
  const long result = os::raw_syscall(SYS_prctl, option, given[0], given[1], given[2], given[3]);
  if ((option == PR_SET_DUMPABLE || option == PR_SET_PTRACER) && is_attached()) {
    service::permissions_changed();
  }
  return answer_of(result);
}

}  // namespace pinyard::heap
