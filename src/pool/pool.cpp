// What a Pool does as a whole.
#include "pool/books/audit.hpp"
#include "pool/books/census.hpp"
#include "pool/books/format.hpp"
#include "pool/heap/allocate.hpp"
#include "pool/heap/sweep.hpp"
#include "pool/heap/trim.hpp"

namespace pinyard::inline v1 {

Pool& Pool::operator=(Pool&& other) noexcept {
  detail::PoolFront* const front = std::exchange(other.front_, nullptr);
  reset();
  front_ = front;
  return *this;
}

void Pool::reset() noexcept {
  detail::PoolFront* const front = std::exchange(front_, nullptr);
  if (pool::is_usable(front)) pool::core_of(*front).drop_handle();
}

Wire Pool::descriptor() const noexcept {
  return front_ != nullptr ? pool::core_of(*front_).descriptor() : Wire{};
}

Buffer Pool::extent() const noexcept {
  return front_ != nullptr ? pool::core_of(*front_).ground().extent : Buffer{};
}

Result<std::size_t> Pool::reclaim(ReclaimOptions options) noexcept {
  PINYARD_TRY(pool::check_usable(front_, "Pool"));
  pool::PoolLock lock{pool::core_of(*front_).membership()};
  PINYARD_TRY(lock.acquire());
  const std::size_t freed = pool::bury_dead(lock, options);
  pool::sweep(lock);
  PINYARD_TRY(lock.verdict());
  return freed;
}

Result<std::size_t> Pool::trim() noexcept {
  PINYARD_TRY(pool::check_usable(front_, "Pool"));
  pool::Core& core = pool::core_of(*front_);
  if (!core.ground().storage.lazy()) return std::size_t{0};
  pool::PoolLock lock{core.membership()};
  PINYARD_TRY(lock.acquire());
  pool::LocalCache* const cache = pool::find_cache(core);
  pool::tidy(lock, cache);
  pool::tidy_everywhere(lock, cache);
  PINYARD_TRY(lock.verdict());
  return pool::give_back_free_pages(core, lock);
}

Result<void> Pool::check() const noexcept {
  PINYARD_TRY(pool::check_usable(front_, "Pool"));
  pool::Core& core = pool::core_of(*front_);
  if (core.is_shared()) PINYARD_TRY(pool::read_books(core.ground().storage));
  pool::PoolLock lock{core.membership()};
  PINYARD_TRY(lock.acquire());
  return pool::audit(core.books(), pool::Derived::checked);
}

PoolStats Pool::stats() const noexcept {
  if (!pool::is_usable(front_)) return {};
  const pool::Membership& membership = pool::core_of(*front_).membership();
  // Behind a stopped member nothing moves either, so go on without the lock.
  pool::PoolLock lock{membership};
  (void)lock.acquire_within(std::chrono::milliseconds{200});
  return pool::take_census(membership.books, membership.file).stats;
}

}  // namespace pinyard::inline v1
