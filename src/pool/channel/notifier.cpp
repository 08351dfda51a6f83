#include "pool/channel/notifier.hpp"

#include <poll.h>
#include <sys/stat.h>

#include <cerrno>

#include "os/raw_syscall.hpp"
#include "os/socket.hpp"
#include "pool/member/critical_section.hpp"
#include "pool/member/event_count.hpp"

namespace pinyard::pool {

Notifier::~Notifier() {
  const CriticalSection section;
  {
    Registry& all = registry();
    const Lock lock{all.threads};
    std::erase(all.pausables, this);
    stop();
  }
  if (entry_ == nullptr) return;
  ring_.channel().armed_pollers.fetch_and(~bit_);
  entry_->serial.set(0);
}

Result<void> Notifier::open() {
  const CriticalSection section;
  read_end_ = os::make_descriptor([this] {
    std::array<int, 2> ends{};
    if (::pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0) return -1;
    write_end_ = os::Descriptor{ends[1]};
    return ends[0];
  });
  if (!read_end_ || !write_end_)
    return system_failure(errno, "cannot make the receiver's descriptor");
  (void)::fcntl(write_end_.get(), F_SETPIPE_SZ, 1);  // One page: a user's pipes share a quota.
  enlist();
  {
    // What is there already shows at once.
    const Lock lock{mutex_};
    if (settle(Probe::yes)) write_byte(write_end_.get());
  }
  Registry& all = registry();
  const Lock lock{all.threads};
  all.pausables.push_back(this);
  return all.paused ? Result<void>{} : start();
}

// A sender that reads the entry while it is half written finds no pipe, and wakes our thread.
void Notifier::enlist() noexcept {
  struct stat pipe {};
  if (::fstat(write_end_.get(), &pipe) != 0) return;
  for (unsigned index = 0; index < poller_limit; ++index) {
    Poller& entry = ring_.channel().pollers[index];
    Serial owner = entry.serial.get();
    if (!membership_.is_alive(owner) &&
        entry.serial.compare_exchange_strong(owner, membership_.serial)) {
      entry.pid.set(::getpid());
      entry.fd.set(write_end_.get());
      entry.inode.set(static_cast<std::uint32_t>(pipe.st_ino));
      entry_ = &entry;
      bit_ = 1U << index;
      return;
    }
  }
}

void Notifier::update(bool received) noexcept {
  if (!ring_.empty()) return;
  const CriticalSection section;
  const Lock lock{mutex_};
  settle(received ? Probe::no : Probe::yes);
}

void Notifier::stop() noexcept {
  {
    const Lock lock{mutex_};
    stopping_ = true;
  }
  EventCount{ring_.channel().poll_event}.wake_all();
  thread_.join();
}

Result<void> Notifier::start() {
  if (thread_) return {};
  {
    const Lock lock{mutex_};
    stopping_ = false;
  }
  if (entry_ != nullptr) entry_->pid.set(::getpid());  // A restored process may have a new one.
  auto thread = os::ServiceThread::start("pinyard-poll", [this] { run(); });
  PINYARD_TRY(thread);
  thread_ = std::move(*thread);
  return {};
}

bool Notifier::is_armed() const noexcept {
  return (ring_.channel().armed_pollers.load() & bit_) != 0;
}

bool Notifier::is_readable() const noexcept {
  return os::wait_until_ready(read_end_.get(), POLLIN, Deadline{{}});
}

bool Notifier::is_ready(Probe probe) noexcept { return !ring_.empty() || end_.has_ended(probe); }

// Makes the pipe agree with the channel. True if there is something to report, but somebody else
// has cleared our bit, and so has written or is about to.
bool Notifier::settle(Probe probe) noexcept {
  Field<std::uint32_t>& armed = ring_.channel().armed_pollers;
  if (!is_ready(probe)) {
    // A byte may come late, after its block was received: a caller that probes has found nothing.
    if (probe == Probe::yes || entry_ == nullptr || !is_armed()) {
      std::array<char, 64> bytes;  // NOLINT(*-member-init)
      os::raw_syscall(SYS_read, read_end_.get(), os::as_argument(bytes.data()), bytes.size());
    }
    std::uint32_t seen = armed.load();
    // Pairs with PollerPipes::raise(): it sees the bit, or we see its block.
    while (!armed.compare_exchange_weak(seen, (seen | bit_) + one_arming)) {
    }
    if (!is_ready(Probe::no)) return false;
  }
  const bool is_our_turn =
      entry_ != nullptr ? (armed.fetch_and(~bit_) & bit_) != 0 : !is_readable();
  if (is_our_turn) write_byte(write_end_.get());
  return !is_our_turn;
}

void Notifier::run() noexcept {
  const EventCount event{ring_.channel().poll_event};
  bool is_due = false;  // A sender has asked for the write, or has had a whole sleep to make it.
  for (Backoff backoff;;) {
    const std::uint32_t epoch = event.prepare_wait();
    bool is_missing = false;
    {
      const Lock lock{mutex_};
      if (stopping_) return;
      is_missing = settle(Probe::yes) && !is_readable();
      if (is_missing && is_due) write_byte(write_end_.get());
    }
    if (is_missing) backoff = {};
    event.wait(epoch, backoff.next());
    is_due = (is_missing && !is_due) || event.prepare_wait() != epoch;
  }
}

}  // namespace pinyard::pool
