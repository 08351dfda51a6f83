#include "pool/alloc/allocate.hpp"

#include <bit>

#include "base/deadline.hpp"
#include "pool/alloc/request.hpp"
#include "pool/member/event_count.hpp"

namespace pinyard::pool {
namespace {

using namespace std::chrono_literals;
using detail::Allocation;

// Nothing announces a death, so a sleeper looks for one this often.
constexpr std::chrono::milliseconds longest_sleep = 250ms;

Result<void> check_request(const Core& core, std::size_t size, std::size_t alignment) noexcept {
  const std::size_t capacity = core.metadata().geometry().bytes(core.metadata().room());
  if (size == 0) {
    return fail(Errc::invalid, "a block of size 0 was asked for; the least is 1 byte");
  }
  if (size > largest_pool) {
    return fail(Errc::invalid, "the size of ", size, " bytes is more than any pool holds (",
                Size{largest_pool}, ")");
  }
  if ((alignment & (alignment - 1)) != 0) {
    return fail(Errc::invalid, "the alignment ", alignment, " is not a power of two");
  }
  if (alignment > std::bit_ceil(capacity)) {
    return fail(Errc::invalid, "the alignment ", Size{alignment},
                " is more than the pool's capacity of ", Size{capacity});
  }
  if (size > capacity) {
    return fail(Errc::exhausted, "the size ", Size{size}, " is more than the pool's capacity of ",
                Size{capacity}, "; create it larger");
  }
  return {};
}

LocalCache* cache_for_allocating(Core& core) noexcept {
  LocalCache* const cache = find_cache(core);
  return cache == nullptr && core.metadata().geometry().heap == Heap::slab ? make_cache(core)
                                                                           : cache;
}

Error never_fits(const Core& core, std::size_t size, std::size_t alignment) noexcept {
  return fail(Errc::exhausted, "even when it is empty, the pool of ",
              Size{core.metadata().geometry().capacity()}, " has no room for ", Size{size},
              " aligned to ", Size{alignment});
}

// Whoever frees outside the fast path notifies the event. An attempt that fails has taken the slabs
// of all threads, and so has sent their frees that way; if it could not, we look again soon.
Result<Allocation> await_room(Core& core, Request& request, const Deadline& deadline) noexcept {
  const EventCount room{core.metadata().header().room_event};
  Interrupts::Wait wait{core.interrupts};
  for (std::chrono::milliseconds retry = Pressure::revocation_interval;;) {
    const std::uint32_t epoch = room.prepare_wait();
    if (wait.interrupted())
      return Error::literal(Errc::interrupted, "the wait for room was interrupted");
    Result<Allocation> allocation = request.run_until(deadline);
    if (allocation || allocation.error().code() != Errc::timed_out || deadline.passed()) {
      return allocation;
    }
    const auto sleep = request.saw_everything()
                           ? longest_sleep
                           : std::exchange(retry, std::min(4 * retry, longest_sleep));
    room.wait(epoch, std::min<std::chrono::nanoseconds>(sleep, deadline.left()));
  }
}

}  // namespace

Result<Allocation> allocate(Core& core, LocalCache* cache, std::size_t size,
                            std::size_t alignment) noexcept {
  PINYARD_TRY(check_request(core, size, alignment));
  return Request{core, cache, size, alignment}.run();
}

Result<Allocation> allocate_within(Core& core, std::size_t size, std::size_t alignment,
                                   std::chrono::nanoseconds wait) noexcept {
  PINYARD_TRY(check_request(core, size, alignment));
  Request request{core, cache_for_allocating(core), size, alignment};
  if (request.from_own_slabs()) return request.allocation();

  const std::size_t padding = alignment == 0 ? 0 : -core.base() & (alignment - 1);
  if (!fits(padding, size, core.metadata().geometry().capacity()))
    return never_fits(core, size, alignment);
  const Deadline deadline{wait};
  Result<Allocation> allocation = request.run_until(deadline);
  if (allocation || allocation.error().code() != Errc::timed_out || wait <= 0ns) return allocation;
  return await_room(core, request, deadline);
}

}  // namespace pinyard::pool

namespace pinyard::detail {

Result<Allocation> allocate_slowly(PoolBase* pool, std::size_t size,
                                   std::size_t alignment) noexcept {
  if (!pool::is_usable(pool)) return pool::unusable(pool, "Pool");
  pool::Core& core = pool::core_of(*pool);
  return pool::allocate(core, pool::cache_for_allocating(core), size, alignment);
}

}  // namespace pinyard::detail
