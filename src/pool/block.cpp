// The ways in which a block changes size or hands, other than through a channel.
#include <algorithm>

#include "pool/heap/allocate.hpp"

namespace pinyard::pool {
namespace {

// A ticket has the block's offset and its own number, each under some bits of the pool's id.
constexpr std::uint64_t ticket_offset_mask = largest_pool / detail::block_grain - 1;

Ticket make_ticket(const PoolId& id, std::size_t offset, std::uint64_t number) noexcept {
  return {{(id[0] & ~ticket_offset_mask) | offset / detail::block_grain,
           (id[1] & ~State::mark_mask) | number}};
}

// Whether the block has room for the size where it lies, once its own span has been made to fit.
Result<bool> make_room_in_place(Core& core, const Place& place, std::size_t size) noexcept {
  if (size - 1 >= core.books().geometry().capacity()) return false;
  if (place.span.has_class()) return size <= place.room;
  const std::size_t length = core.books().geometry().units_for(size);
  if (length == place.span.length) return true;
  PoolLock lock{core.membership()};
  PINYARD_TRY(lock.acquire());
  return lock.spans().resize(place.span, static_cast<Unit>(length));
}

std::size_t alignment_to_keep(State state, std::uintptr_t address) noexcept {
  if (state.alignment() <= State::largest_kept_alignment) return state.alignment();
  return std::min<std::size_t>(address & -address, std::size_t{2} << 20);
}

Result<Block> copy_of(Block& block, std::size_t size, State state) noexcept {
  Core& core = core_of(*detail::PoolAccess::grant(block).pool);
  const Buffer from = block.buffer();
  // A block may outlive every handle, and the caches with them.
  const std::optional<Handle> handle = Handle::if_any_left(core);
  auto grant = allocate(core, handle ? find_cache(core) : nullptr, size,
                        alignment_to_keep(state, from.address()));
  PINYARD_TRY(grant);
  Block moved = detail::PoolAccess::block(*grant);
  PINYARD_TRY(copy(moved.buffer(), *from.slice(0, std::min(size, from.size()))));
  return moved;
}

}  // namespace
}  // namespace pinyard::pool

namespace pinyard::inline v1 {

using Custody = pool::State::Custody;

Result<void> Block::resize(std::size_t size) noexcept {
  PINYARD_TRY(pool::check_usable(grant_.pool, "Block"));
  pool::Core& core = pool::core_of(*grant_.pool);
  const pool::State state = pool::load_state(*grant_.slot.state);
  const std::optional<pool::Place> place = core.books().locate(grant_.slot.address - core.base());
  if (!place) return fail(Errc::corrupt, "the pool's record of this block was overwritten");

  const Result<bool> fits = pool::make_room_in_place(core, *place, size);
  PINYARD_TRY(fits);
  const bool wasteful = place->span.has_class() && size < grant_.size &&
                        std::max(size, state.alignment()) <= place->room / 2;
  if (!*fits || wasteful) {
    Result<Block> moved = pool::copy_of(*this, size, state);
    if (moved) {
      *this = std::move(*moved);
      return {};
    }
    if (!*fits) return std::move(moved).error();
  }
  pool::store_state(*grant_.slot.state,
                    pool::State::held(core.membership().id, size, state.alignment()));
  grant_.size = size;
  return {};
}

Result<Ticket> Block::give() noexcept {
  PINYARD_TRY(pool::check_usable(grant_.pool, "Block"));
  pool::Core& core = pool::core_of(*std::exchange(grant_.pool, nullptr));
  const std::uint64_t number =
      core.books().header().tickets_given.fetch_add(1) & pool::State::mark_mask;
  const Ticket ticket = pool::make_ticket(core.id(), grant_.slot.address - core.base(), number);
  core.gave_tickets.store(true, std::memory_order_relaxed);
  // If we die before the ticket is out, the block stays in transit until somebody voids it.
  const pool::State held = pool::load_state(*grant_.slot.state);
  pool::store_state(*grant_.slot.state, held.passed(Custody::given, core.membership().id, number));
  core.count_blocks(pool::find_cache(core), -1);
  return ticket;
}

Buffer Block::release() noexcept {
  const Buffer released = buffer();
  detail::PoolFront* const front = std::exchange(grant_.pool, nullptr);
  if (pool::is_usable(front)) {
    pool::Core& core = pool::core_of(*front);
    core.released_blocks.fetch_add(1, std::memory_order_relaxed);
    const pool::State held = pool::load_state(*grant_.slot.state);
    pool::store_state(*grant_.slot.state, held.passed(Custody::released, core.membership().id));
    core.count_blocks(pool::find_cache(core), -1);
  }
  return released;
}

// Several members may hold one ticket, and reclaim() may race with them. One compare-and-swap picks
// the winner, so a death here leaves the block in transit or ours.
Result<Block> Pool::take(Ticket ticket) noexcept {
  PINYARD_TRY(pool::check_usable(front_, "Pool"));
  pool::Core& core = pool::core_of(*front_);
  const std::size_t offset = (ticket.opaque[0] & pool::ticket_offset_mask) * detail::block_grain;
  const std::uint64_t number = ticket.opaque[1] & pool::State::mark_mask;
  if (!std::ranges::equal(ticket.opaque, pool::make_ticket(core.id(), offset, number).opaque) ||
      offset >= core.books().geometry().capacity()) {
    return fail(Errc::invalid, "this ticket belongs to another pool, or was garbled");
  }
  const std::optional<pool::Place> place = core.books().locate(offset);
  while (place) {
    const pool::State state = pool::load_state(*place->state);
    if (state.custody() != Custody::given || state.mark() != number) break;
    if (pool::replace_state(*place->state, state,
                            state.passed(Custody::held, core.membership().id))) {
      return core.make_block(*place, offset, state);
    }
  }
  return Error::literal(Errc::stale, "this ticket was already taken or voided");
}

Result<Block> Pool::adopt(std::uintptr_t address) noexcept {
  PINYARD_TRY(pool::check_usable(front_, "Pool"));
  pool::Core& core = pool::core_of(*front_);
  const std::size_t offset = address - core.base();
  if (offset >= core.books().geometry().capacity()) {
    return fail(Errc::invalid, "the address ", Hex{address}, " lies outside this pool");
  }
  const std::optional<pool::Place> place = core.books().locate(offset);
  const pool::State state = place ? pool::load_state(*place->state) : pool::free_state;
  const pool::MemberId self = core.membership().id;
  if (state.is_free()) {
    return fail(Errc::invalid, "no live block starts at ", Hex{address},
                ": it was freed already, or the address is not one that release() gave");
  }
  if (state.custody() != Custody::released || state.member() != self ||
      !pool::replace_state(*place->state, state, state.passed(Custody::held, self))) {
    return fail(Errc::invalid, "the block at ", Hex{address},
                " was not released by this member, or was adopted already");
  }
  core.released_blocks.fetch_sub(1, std::memory_order_relaxed);
  return core.make_block(*place, offset, state);
}

}  // namespace pinyard::inline v1
