#include "pool/member/pool_lock.hpp"

#include "base/failure.hpp"
#include "os/futex.hpp"

namespace pinyard::pool {
namespace {

using namespace std::chrono_literals;

constexpr std::uint32_t lock_awaited = ~serial_mask;
constexpr int lock_spins = 200;
constexpr std::chrono::milliseconds liveness_interval =
    5ms;  // between looks at the holder's health
constexpr std::chrono::seconds lock_timeout = 30s;

}  // namespace

PoolLock::~PoolLock() {
  Field<std::uint32_t>& word = metadata().header().lock;
  // Pairs with take(). A death before the wake costs a waiter one interval.
  if (held_ && (word.exchange(0, std::memory_order_release) & lock_awaited) != 0) {
    os::futex_wake(word, os::FutexScope::shared, 1);
  }
}

bool PoolLock::try_acquire() noexcept {
  for (int spin = 0; spin < lock_spins; ++spin) {
    if (metadata().header().lock.get() == 0 && take(0, 0)) return true;
    os::cpu_relax();
  }
  return false;
}

bool PoolLock::acquire_within(std::chrono::milliseconds timeout) noexcept {
  if (try_acquire()) return true;
  Header& header = metadata().header();
  for (std::chrono::milliseconds waited{0}; waited < timeout;) {
    std::uint32_t seen = header.lock.get();
    if (!membership_.is_alive(seen & serial_mask)) {
      if (take(seen, lock_awaited)) return true;
    } else if (header.lock.compare_exchange_strong(seen, seen | lock_awaited)) {
      const std::uint32_t turn = header.lock_count.get();
      os::futex_wait(header.lock, seen | lock_awaited, os::FutexScope::shared, liveness_interval);
      waited = header.lock_count.get() == turn ? waited + liveness_interval : 0ms;
    }
  }
  return false;
}

Result<void> PoolLock::acquire() noexcept {
  if (acquire_within(lock_timeout)) return {};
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

// Whoever takes the lock from the dead mends what they left, and if it dies too, so does the next.
bool PoolLock::take(std::uint32_t seen, std::uint32_t flags) noexcept {
  Header& header = metadata().header();
  held_ = header.lock.compare_exchange_strong(seen, membership_.serial | flags,
                                              std::memory_order_acquire);
  if (!held_) return false;
  header.lock_count.set(header.lock_count.get() + 1);
  if (seen != 0) spans_.reindex();
  return true;
}

}  // namespace pinyard::pool
