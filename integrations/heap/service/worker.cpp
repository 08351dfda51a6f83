#include "worker.hpp"

#include <fcntl.h>
#include <sys/prctl.h>

#include <array>

#include "base/deadline.hpp"
#include "base/failure.hpp"
#include "os/descriptor.hpp"
#include "os/futex.hpp"
#include "os/kernel_abi.hpp"
#include "os/raw_syscall.hpp"
#include "os/scheduling.hpp"
#include "os/thread.hpp"

namespace pinyard::heap::service {
namespace {

constexpr std::chrono::milliseconds tending_interval{500};

// Leaves this thread with placeholders for the standard three, and nothing else: a copy of the
// program's descriptor would keep its pipe open. Record locks stay with the program's table.
bool take_own_descriptor_table() {
  if (os::raw_syscall(SYS_close_range, 0, UINT32_MAX, CLOSE_RANGE_UNSHARE) != 0) {  // Linux 5.9
    if (os::raw_syscall(SYS_unshare, CLONE_FILES) != 0) return false;
    const auto open = os::list_folder("/proc/thread-self/fd");
    if (!open) return false;
    for (const std::string& number : *open) ::close(std::atoi(number.c_str()));
  }
  return ::open("/", O_PATH | O_CLOEXEC) == 0 && ::dup(0) == 1 && ::dup(0) == 2;
}

bool run_job(const std::function<void()>& job) noexcept {
  return static_cast<bool>(guarded([&]() -> Result<void> {
    job();
    return {};
  }));
}

}  // namespace

// Not from a child of vfork(), whose threads would end at its exec, and not from our own threads,
// which allocate too, and for which the job may wait.
bool Worker::may_call() const noexcept {
  std::array<char, 16> name{};
  os::raw_syscall(SYS_prctl, PR_GET_NAME, os::as_argument(name.data()));
  const std::string_view own{name.data()};
  return ::getpid() == pid_ && own != "pinyard-heap" && own != "pinyard-share";
}

bool Worker::call(Job job, std::chrono::nanoseconds wait) noexcept {
  if (!may_call()) return false;
  const os::SignalsBlocked no_handler_comes_back_in;
  const Lock lock{callers_};
  if (state_ == State::unstarted) state_ = start() ? State::running : State::stopped;
  return state_ == State::running && busy_.load() == 0 && hand_over(std::move(job), wait);
}

bool Worker::stop(Job job) noexcept {
  if (!may_call()) return false;
  const os::SignalsBlocked no_handler_comes_back_in;
  const Lock lock{callers_};
  if (std::exchange(state_, State::stopped) != State::running) return false;
  while (busy_.load() != 0) os::futex_wait(busy_, 1, os::FutexScope::process);
  hand_over(std::move(job));
  end_thread();
  return true;
}

bool Worker::start() noexcept {
  const auto body = [](void* self) -> void* {
    ::prctl(PR_SET_NAME, "pinyard-heap");
    static_cast<Worker*>(self)->serve();
    return nullptr;
  };
  if (::pthread_create(&thread_, nullptr, body, this) != 0) return false;
  bool ready = false;
  const auto prepare = [&ready] {
    ready = take_own_descriptor_table();
    if (ready) (void)os::Scheduling{}.apply_to_this_thread();
  };
  if (hand_over(prepare) && ready) return true;
  end_thread();
  return false;
}

void Worker::end_thread() noexcept {
  const CancelDeferred deferred;
  hand_over(nullptr);
  ::pthread_join(thread_, nullptr);
}

bool Worker::hand_over(Job job, std::chrono::nanoseconds wait) noexcept {
  job_ = std::move(job);
  busy_.store(1);
  os::futex_wake(busy_, os::FutexScope::process);
  for (const Deadline deadline{wait}; busy_.load() != 0;) {
    if (deadline.passed()) return false;
    os::futex_wait(busy_, 1, os::FutexScope::process, deadline.left());
  }
  return succeeded_;
}

void Worker::serve() noexcept {
  for (bool ended = false, tending = false; !ended;) {
    os::futex_wait(busy_, 0, os::FutexScope::process,
                   tending ? tending_interval : std::chrono::nanoseconds::max());
    if (busy_.load() != 0) {
      ended = job_ == nullptr;
      succeeded_ = !ended && run_job(job_);
      busy_.store(0);
      os::futex_wake(busy_, os::FutexScope::process);
    }
    run_job([&] { tending = tend_(); });
  }
}

}  // namespace pinyard::heap::service
