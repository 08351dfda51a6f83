#include "pool/member/pool_lock.hpp"

#include "base/deadline.hpp"
#include "base/failure.hpp"
#include "os/futex.hpp"
#include "pool/format/references.hpp"
#include "pool/format/slabs.hpp"
#include "pool/member/event_count.hpp"

namespace pinyard::pool {
namespace {

using namespace std::chrono_literals;

constexpr std::uint32_t lock_awaited = ~serial_mask;
constexpr std::uint32_t handed_over = lock_awaited;  // free, but only for one who has slept
constexpr std::chrono::milliseconds starvation = 1ms;
constexpr int lock_spins = 200;
constexpr std::chrono::milliseconds liveness_interval =
    5ms;  // between looks at the holder's health
constexpr std::chrono::milliseconds preemption = 20ms;
constexpr std::chrono::seconds lock_timeout = 30s;

}  // namespace

PoolLock::~PoolLock() {
  if (!held_) return;
  Header& header = metadata().header();
  std::uint32_t alone = membership_.serial;
  // Pairs with take().
  if (!header.lock.compare_exchange_strong(alone, 0, std::memory_order_release)) wake_next();
  if (spans_.made_room()) EventCount{header.room_event}.notify();
}

// A death in here, or that of the waiter, costs the others one sleep.
void PoolLock::wake_next() noexcept {
  Header& header = metadata().header();
  std::uint32_t left = header.lock_starves.get() != 0 ? handed_over : 0;
  header.lock.set(left);
  if (os::futex_wake(header.lock, os::FutexScope::shared, 1) == 0 && left == handed_over &&
      header.lock.compare_exchange_strong(left, 0)) {
    header.lock_starves.set(0);
    os::futex_wake(header.lock, os::FutexScope::shared, 1);  // one who came in between
  }
}

bool PoolLock::try_acquire() noexcept {
  const Header& header = metadata().header();
  for (int spin = 0; spin < lock_spins; ++spin) {
    const std::uint32_t seen = header.lock.get();
    if (seen == 0 && take(0, 0)) return true;
    if ((seen & lock_awaited) != 0) break;  // Others have found that spinning does not pay.
    os::cpu_relax();
  }
  return false;
}

bool PoolLock::acquire_within(std::chrono::nanoseconds timeout) noexcept {
  if (try_acquire()) return true;
  Header& header = metadata().header();
  const Deadline starves{starvation};
  Deadline deadline{timeout};
  std::uint32_t count = header.lock_count.get();
  for (bool has_slept = false;;) {
    std::uint32_t seen = header.lock.get();
    if ((seen != handed_over || has_slept) && !membership_.is_alive(seen & serial_mask)) {
      if (!take(seen, lock_awaited)) continue;
      if (!starves.passed()) header.lock_starves.set(0);
      return true;
    }
    if (!header.lock.compare_exchange_strong(seen, seen | lock_awaited)) continue;
    if (starves.passed()) header.lock_starves.set(1);
    if (const std::uint32_t now = header.lock_count.get(); std::exchange(count, now) != now) {
      deadline = Deadline{timeout};
    } else if (deadline.passed()) {
      return false;
    }
    os::futex_wait(header.lock, seen | lock_awaited, os::FutexScope::shared,
                   seen == handed_over ? starvation : liveness_interval);
    has_slept = true;
  }
}

Result<void> PoolLock::acquire_until(const Deadline& deadline) noexcept {
  if (try_acquire()) return {};
  const Field<std::uint32_t>& turn = metadata().header().lock_count;
  do {
    const bool known = membership_.stuck_turn.load(std::memory_order_relaxed) == turn.get();
    if (acquire_within(known ? std::min<std::chrono::nanoseconds>(deadline.left(), preemption)
                             : preemption))
      return {};
    membership_.stuck_turn.store(turn.get(), std::memory_order_relaxed);
  } while (!deadline.passed());
  return Error::literal(Errc::timed_out, "another member keeps the pool's lock; it may be stopped");
}

Result<void> PoolLock::acquire() noexcept {
  // In a signal handler, or in the exit() of one, the holder may be this very thread.
  if (CriticalSection::depth() > 1) return acquire_until(Deadline::now());
  if (acquire_within(lock_timeout)) return {};
  PINYARD_TRY(membership_.check_file());
  const Serial holder = metadata().header().lock.get() & serial_mask;
  int pid = 0;
  for (const Member& member : metadata().members()) {
    if (member.serial.get() == holder) pid = member.pid.get();
  }
  return fail(Errc::busy, "the member with pid ", pid, " has kept the pool's lock for ",
              lock_timeout.count(), " s; if it is stopped, continue or kill it");
}

Result<void> PoolLock::check_damage() const noexcept {
  if (!spans_.damaged()) return {};
  return fail(Errc::corrupt, "the pool's bookkeeping was overwritten; check() tells where");
}

bool PoolLock::take(std::uint32_t seen, std::uint32_t flags) noexcept {
  Header& header = metadata().header();
  held_ = header.lock.compare_exchange_strong(seen, membership_.serial | flags,
                                              std::memory_order_acquire);
  if (!held_) return false;
  header.lock_count.set(header.lock_count.get() + 1);
  if ((seen & serial_mask) != 0) rebuild();
  return true;
}

// Whoever takes the lock from the dead mends what they left, and if it dies too, so does the next.
void PoolLock::rebuild() noexcept {
  spans_.reindex();
  Slabs{spans_}.reindex();
  References{spans_}.reindex();
  spans_.note_room();
}

}  // namespace pinyard::pool
