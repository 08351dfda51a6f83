#include "pool/alloc/linger.hpp"

#include <poll.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>

#include "base/deadline.hpp"
#include "base/log.hpp"
#include "os/exit.hpp"
#include "os/fork_exclusion.hpp"
#include "pool/alloc/core.hpp"
#include "pool/member/registry.hpp"

namespace pinyard::pool {
namespace {

// Nothing announces a first receiver.
constexpr std::chrono::nanoseconds linger_step = std::chrono::milliseconds{10};

constexpr std::array stop_signals{SIGINT, SIGTERM};

// The first channel from `index` on whose messages have had no receiver.
std::optional<std::uint32_t> find_unread(const Metadata& metadata, std::uint32_t index) noexcept {
  for (; index < metadata.channels_used(); ++index) {
    const Ring ring{metadata, index};
    if (ring.channel().had_receiver.get() == 0 && ring.channel().had_patient_sender.get() != 0 &&
        ring.use().is_open() && !ring.empty()) {
      return index;
    }
  }
  return std::nullopt;
}

// Each that leaves says so first. So of two that leave at once, at least one finds itself the last.
bool has_other_member(const Membership& self) noexcept {
  const std::span<Member> members = self.metadata.members();
  for (MemberId id = 1; id < members.size(); ++id) {
    const Serial serial = members[id].serial.get();
    if (self.metadata.channel_header().leaving[id].load() != serial && self.is_alive(serial)) {
      return true;
    }
  }
  return false;
}

// Sleeps so that only SIGINT and SIGTERM cut a sleep short, and none of them is missed in between.
class SleepUntilStopped {
 public:
  SleepUntilStopped() noexcept {
    sigset_t stops;
    ::sigemptyset(&stops);
    for (const int signal : stop_signals) ::sigaddset(&stops, signal);
    ::pthread_sigmask(SIG_BLOCK, &stops, &before_);
    ::sigfillset(&asleep_);
    for (const int signal : stop_signals) {
      if (::sigismember(&before_, signal) == 0) ::sigdelset(&asleep_, signal);
    }
  }
  SleepUntilStopped(const SleepUntilStopped&) = delete;
  SleepUntilStopped& operator=(const SleepUntilStopped&) = delete;
  ~SleepUntilStopped() { ::pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

  // False if it was stopped. `length` is less than a second.
  [[nodiscard]] bool sleep(std::chrono::nanoseconds length) const noexcept {
    const timespec time{0, length.count()};
    return (::ppoll(nullptr, 0, &time, &asleep_) == 0 || errno != EINTR) && !is_stop_pending();
  }

 private:
  // A program that reads its signals from a signalfd keeps them blocked.
  [[nodiscard]] bool is_stop_pending() const noexcept {
    sigset_t pending;
    ::sigpending(&pending);
    return std::ranges::any_of(stop_signals, [&](int signal) {
      return ::sigismember(&before_, signal) == 1 && ::sigismember(&pending, signal) == 1;
    });
  }

  const CancelDeferred deferred_;
  sigset_t before_{};
  sigset_t asleep_{};
};

Result<void> linger_in_all_pools() {
  Registry* const all = existing_registry();
  if (all == nullptr || os::exits_from_signal_handler()) return {};
  std::vector<std::weak_ptr<Core>> cores;
  {
    const Lock lock{all->lookup};
    for (const auto& [start, pool] : all->shared_pools) cores.push_back(pool.core);
  }
  for (const std::weak_ptr<Core>& each : cores) {
    if (const std::shared_ptr<Core> core = each.lock()) linger(*core);
  }
  return {};
}

}  // namespace

void linger(Core& core) noexcept {
  const Membership& self = core.membership();
  const Metadata& metadata = core.metadata();
  if (self.id == nobody || (metadata.header().identity.flags & has_name) == 0) return;
  if (!core.resources().path.empty()) return;  // A file keeps its messages, whatever it claims.
  ChannelHeader& header = metadata.channel_header();
  header.leaving[self.id].store(self.serial);
  if (core.ends.has_dropping_sender && !core.ends.has_patient_sender) return;
  if (has_other_member(self)) return;
  std::optional<std::uint32_t> unread = find_unread(metadata, 0);
  if (!unread || os::exits_from_signal_handler() || core.ends.has_lingered.exchange(true)) return;

  const auto longest = core.ends.linger.value_or(std::chrono::nanoseconds{header.linger.get()});
  if (longest.count() <= 0) return;
  const Deadline deadline{longest};
  Interrupts::Wait wait{core.interrupts};
  for (const SleepUntilStopped sleeper; unread && !deadline.passed() && !wait.interrupted();) {
    if (!sleeper.sleep(std::min(linger_step, deadline.left()))) break;
    unread = find_unread(metadata, *unread);
  }
  if (!unread || has_other_member(self)) return;
  // No call is left to report this loss, so it is written whatever the level of the log.
  log::emit(log::Level::error,
            {"a named pool ends with its last member, and no receiver came for its channel ",
             Quoted{ChannelName{metadata.channel(*unread)}.view()},
             "; messages lost: ", Ring{metadata, *unread}.length()});
}

void linger_at_exit() noexcept {
  static constinit std::atomic<bool> is_registered = false;
  const os::ForkExclusion exclusion;  // A child would inherit libc's lock on its list, held.
  if (!is_registered.exchange(true)) std::atexit([] { (void)guarded(linger_in_all_pools); });
}

}  // namespace pinyard::pool

namespace pinyard {

void Pool::linger() noexcept {
  if (pool::is_usable(core_)) pool::linger(pool::core_of(*core_));
}

}  // namespace pinyard
