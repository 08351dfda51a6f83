// What a Pool does as a whole.
#include "pool/alloc/allocate.hpp"
#include "pool/alloc/free.hpp"
#include "pool/alloc/trim.hpp"
#include "pool/format/identity.hpp"
#include "pool/member/event_count.hpp"
#include "pool/recovery/audit.hpp"
#include "pool/recovery/census.hpp"
#include "pool/recovery/late_reads.hpp"
#include "pool/recovery/sweep.hpp"

namespace pinyard {

Pool& Pool::operator=(Pool&& other) noexcept {
  detail::PoolBase* const base = std::exchange(other.core_, nullptr);
  reset();
  core_ = base;
  return *this;
}

void Pool::reset() noexcept {
  detail::PoolBase* const base = std::exchange(core_, nullptr);
  if (pool::is_usable(base)) pool::core_of(*base).drop_handle();
}

Wire Pool::descriptor() const noexcept {
  return core_ != nullptr ? pool::core_of(*core_).descriptor() : Wire{};
}

std::array<std::uint64_t, 2> Pool::id() const noexcept {
  return core_ != nullptr ? pool::core_of(*core_).id() : pool::PoolId{};
}

Buffer Pool::extent() const noexcept {
  return core_ != nullptr ? pool::core_of(*core_).resources().extent : Buffer{};
}

Result<Block> Pool::allocate(std::size_t size, std::size_t alignment,
                             std::chrono::nanoseconds wait) noexcept {
  PINYARD_TRY(pool::check_usable(core_, "Pool"));
  const auto allocation = pool::allocate_within(pool::core_of(*core_), size, alignment, wait);
  PINYARD_TRY(allocation);
  return Block{*allocation};
}

void Pool::interrupt() noexcept {
  if (!pool::is_usable(core_)) return;
  pool::Core& core = pool::core_of(*core_);
  core.interrupts.raise();
  pool::EventCount{core.metadata().header().room_event}.wake_all();
}

Result<std::size_t> Pool::reclaim(ReclaimOptions options) noexcept {
  PINYARD_TRY(pool::check_usable(core_, "Pool"));
  const pool::Membership& self = pool::core_of(*core_).membership();
  PINYARD_TRY(self.check_file());
  const pool::MemberSet dead = pool::all_dead(self);
  pool::await_late_reads(self, dead);
  pool::PoolLock lock{self};
  PINYARD_TRY(lock.acquire());
  const std::size_t freed = pool::reclaim_dead(lock, options, dead);
  PINYARD_TRY(lock.check_damage());
  return freed;
}

Result<std::size_t> Pool::trim() noexcept {
  PINYARD_TRY(pool::check_usable(core_, "Pool"));
  pool::Core& core = pool::core_of(*core_);
  if (!core.resources().storage.lazy()) return std::size_t{0};
  pool::PoolLock lock{core.membership()};
  PINYARD_TRY(lock.acquire());
  pool::reclaim_dead(lock, {}, {});  // no member; only the spans that borrowers have left
  pool::take_back_all_slabs(lock, pool::find_cache(core));
  pool::Header& header = core.metadata().header();
  header.units_after_sweep.set(header.units_in_use.get());
  PINYARD_TRY(lock.check_damage());
  pool::Trim trim{core};
  trim.give_back_all();
  return trim.given();
}

Result<void> Pool::check() const noexcept {
  PINYARD_TRY(pool::check_usable(core_, "Pool"));
  pool::Core& core = pool::core_of(*core_);
  PINYARD_TRY(core.membership().check_file());
  if (core.is_shared()) PINYARD_TRY(pool::read_metadata(core.resources().storage));
  pool::PoolLock lock{core.membership()};
  PINYARD_TRY(lock.acquire());
  PINYARD_TRY(pool::audit(core.metadata(), pool::Derived::checked));
  if (!core.resources().path_claim) return {};
  return pool::check_path_names(core.resources().path, core.membership().file.get());
}

PoolStats Pool::stats() const noexcept {
  if (!pool::is_usable(core_)) return {};
  const pool::Membership& membership = pool::core_of(*core_).membership();
  // Behind a stopped member nothing moves either, so go on without the lock.
  pool::PoolLock lock{membership};
  if (lock.acquire_within(std::chrono::milliseconds{200})) pool::settle_pending(lock);
  return pool::take_census(membership.metadata, membership.file.get()).stats;
}

}  // namespace pinyard
