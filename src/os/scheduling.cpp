#include "os/scheduling.hpp"

#include <sched.h>
#include <sys/resource.h>

#include <atomic>

#include "os/descriptor.hpp"
#include "os/raw_syscall.hpp"

namespace pinyard::os {
namespace {

// As the launcher left the process, before the application pinned any thread.
struct {
  pid_t pid;
  int nice;
  CoreSet cores;
} constinit at_load{};

constinit std::atomic<const std::string*> named_cores{nullptr};

CoreSet cores_of(std::int64_t thread) noexcept {
  CoreSet cores;
  raw_syscall(SYS_sched_getaffinity, thread, sizeof cores, as_argument(&cores));
  return cores;
}

bool run_on(const CoreSet& cores) noexcept {
  return raw_syscall(SYS_sched_setaffinity, 0, sizeof cores, as_argument(&cores)) == 0;
}

[[gnu::constructor(101)]] void note_scheduling_at_load() noexcept {
  const pid_t pid = ::getpid();
  at_load = {pid, ::getpriority(PRIO_PROCESS, pid), cores_of(pid)};
}

// An OpenMP run time may have pinned the main thread before we were loaded, so the cores of all
// threads count too. In a forked child they alone count: its parent may be its launcher.
CoreSet cores_of_process() {
  CoreSet cores = cores_of(0) | cores_of(::getpid());
  if (at_load.pid == ::getpid()) cores |= at_load.cores;
  for (const auto& name : list_folder("/proc/self/task").value_or(std::vector<std::string>{})) {
    // /proc may be that of another pid namespace.
    const std::int64_t thread = parse_integer(name).value_or(0);
    if (raw_syscall(SYS_tgkill, ::getpid(), thread, 0) == 0) cores |= cores_of(thread);
  }
  return cores;
}

}  // namespace

void set_thread_cores(const std::string& list) noexcept { named_cores.store(&list); }

Scheduling::Scheduling() : of_process_{cores_of_process()} {
  if (const std::string* list = named_cores.load()) named_ = parse_cores(*list).value_or(CoreSet{});
}

// The cores come first: with the normal policy it might never run again on the inherited ones.
bool Scheduling::apply_to_this_thread() const noexcept {
  const bool on_named = named_.any() && run_on(named_);
  if (!on_named) run_on(of_process_);
  const sched_param normal{};
  ::pthread_setschedparam(::pthread_self(), SCHED_OTHER, &normal);
  ::setpriority(PRIO_PROCESS, 0, at_load.nice);
  return on_named || named_.none();
}

}  // namespace pinyard::os
