// The one lock of a pool, for the slow paths.
//
// It is not a robust pthread mutex: those keep pointers in the shared memory, mistake threads of
// different pid namespaces for each other, and stay locked in a copied file or after a reboot.
// This one names its holder by serial, and a waiter takes it over once that member is dead.
//
// Whoever comes first takes a free lock, which is fastest. Once a waiter has lost for a
// millisecond, the lock is handed from sleeper to sleeper instead, until none has waited so long.
#pragma once

#include <chrono>

#include <pinyard/result.hpp>

#include "base/deadline.hpp"
#include "pool/format/spans.hpp"
#include "pool/member/critical_section.hpp"
#include "pool/member/membership.hpp"

namespace pinyard::pool {

class PoolLock {
 public:
  explicit PoolLock(const Membership& membership) noexcept
      : membership_(membership), spans_(membership.metadata) {}
  PoolLock(const PoolLock&) = delete;
  PoolLock& operator=(const PoolLock&) = delete;
  ~PoolLock();

  // Spins for a moment at most.
  [[nodiscard]] bool try_acquire() noexcept;

  // Gives up once one holder has kept the lock for about this long.
  [[nodiscard]] bool acquire_within(std::chrono::nanoseconds timeout) noexcept;

  // timed_out: the deadline has passed, and one holder keeps the lock. Contention alone never fails
  // it: the first call to meet a holder gives it some 20 ms, in case it was merely preempted.
  Result<void> acquire_until(const Deadline& deadline) noexcept;

  // busy: a live member kept it for half a minute.
  Result<void> acquire() noexcept;

  // corrupt: what was read under the lock made no sense.
  [[nodiscard]] Result<void> check_damage() const noexcept;

  [[nodiscard]] const Membership& membership() const noexcept { return membership_; }
  [[nodiscard]] const Metadata& metadata() const noexcept { return membership_.metadata; }
  [[nodiscard]] Spans& spans() noexcept { return spans_; }

 private:
  bool take(std::uint32_t seen, std::uint32_t flags) noexcept;
  void rebuild() noexcept;
  void wake_next() noexcept;

  CriticalSection section_;
  const Membership& membership_;
  Spans spans_;
  bool held_ = false;
};

}  // namespace pinyard::pool
