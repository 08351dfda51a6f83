// The ways in which a block changes size or hands, other than through a channel.
#include <algorithm>

#include "os/exit.hpp"
#include "pool/alloc/allocate.hpp"
#include "pool/alloc/clone.hpp"

namespace pinyard::pool {
namespace {

// A ticket has the block's offset and its own number, each under some bits of the pool's id.
constexpr std::uint64_t ticket_offset_mask = largest_pool / detail::block_grain - 1;

Ticket make_ticket(const PoolId& id, std::size_t offset, std::uint64_t number) noexcept {
  return {{(id[0] & ~ticket_offset_mask) | offset / detail::block_grain,
           (id[1] & ~State::tag_mask) | number}};
}

// Whether the block has room for the size where it lies, once its own span has been made to fit.
Result<bool> make_room_in_place(Core& core, const Location& location, std::size_t size) noexcept {
  if (size - 1 >= core.metadata().geometry().capacity()) return false;
  if (location.span.has_class()) return size <= location.room;
  const std::size_t length = core.metadata().geometry().units_for(size);
  if (length == location.span.length) return true;
  PoolLock lock{core.membership()};
  PINYARD_TRY(lock.acquire());
  const bool retained = core.metadata().record(location.span.start).retains.get() != 0;
  if (retained && length < location.span.length) return false;
  return lock.spans().resize(location.span, static_cast<Unit>(length));
}

std::size_t alignment_to_keep(State state, std::uintptr_t address) noexcept {
  if (state.alignment() <= State::largest_kept_alignment) return state.alignment();
  return std::min<std::size_t>(address & -address, std::size_t{2} << 20);
}

Result<Block> copy_of(Block& block, std::size_t size, State state) noexcept {
  Core& core = core_of(*detail::PoolAccess::allocation(block).pool);
  const Buffer from = block.buffer();
  // A block may outlive every handle, and the caches with them.
  const std::optional<Handle> handle = Handle::if_any_left(core);
  auto allocation = allocate(core, handle ? find_cache(core) : nullptr, size,
                             alignment_to_keep(state, from.address()));
  PINYARD_TRY(allocation);
  Block moved = detail::PoolAccess::block(*allocation);
  PINYARD_TRY(copy(moved.buffer(), *from.slice(0, std::min(size, from.size()))));
  return moved;
}

// The address alone does not tell which reference was released.
Result<void> note_released_reference(Core& core, RawBlock raw) {
  const Lock lock{core.mutex};
  core.released_references.emplace(raw.address - core.base(), core.reference_of(raw));
  return {};
}

std::optional<Location> take_released_reference(Core& core, std::size_t offset) noexcept {
  const Lock lock{core.mutex};
  const auto entry = core.released_references.extract(offset);
  if (!entry) return std::nullopt;
  return core.metadata().locate(core.metadata().geometry().offset_of_reference(entry.mapped()));
}

}  // namespace
}  // namespace pinyard::pool

namespace pinyard {

using Status = pool::State::Status;

Result<Block> Block::clone() const noexcept {
  PINYARD_TRY(pool::check_usable(allocation_.pool, "Block"));
  const Result<detail::Allocation> reference =
      pool::clone(pool::core_of(*allocation_.pool), allocation_, nullptr);
  PINYARD_TRY(reference);
  return Block{*reference};
}

Result<Block> Block::clone(std::chrono::nanoseconds wait) const noexcept {
  PINYARD_TRY(pool::check_usable(allocation_.pool, "Block"));
  const Deadline deadline{wait};
  const auto reference = pool::clone(pool::core_of(*allocation_.pool), allocation_, &deadline);
  PINYARD_TRY(reference);
  return Block{*reference};
}

Result<void> Block::resize(std::size_t size) noexcept {
  PINYARD_TRY(pool::check_usable(allocation_.pool, "Block"));
  pool::Core& core = pool::core_of(*allocation_.pool);
  if (allocation_.origin == pool::Core::reference_origin)
    PINYARD_TRY(pool::make_exclusive(core, allocation_));
  const pool::State state = pool::load_state(*allocation_.raw.state);
  const std::optional<pool::Location> location =
      core.metadata().locate(allocation_.raw.address - core.base());
  if (!location) return fail(Errc::corrupt, "the pool's record of this block was overwritten");

  const Result<bool> fits = pool::make_room_in_place(core, *location, size);
  PINYARD_TRY(fits);
  const bool wasteful = location->span.has_class() && size < allocation_.size &&
                        std::max(size, state.alignment()) <= location->room / 2;
  if (!*fits || wasteful) {
    Result<Block> moved = pool::copy_of(*this, size, state);
    if (moved) {
      *this = std::move(*moved);
      return {};
    }
    if (!*fits) return std::move(moved).error();
  }
  pool::store_state(*allocation_.raw.state,
                    pool::State::held(core.membership().id, size, state.alignment()));
  allocation_.size = size;
  core.collapser().offer(Range::of(buffer()));
  return {};
}

Result<Ticket> Block::give() noexcept {
  PINYARD_TRY(pool::check_usable(allocation_.pool, "Block"));
  pool::Core& core = pool::core_of(*std::exchange(allocation_.pool, nullptr));
  const std::uint64_t number =
      core.metadata().header().tickets_given.fetch_add(1) & pool::State::tag_mask;
  const Ticket ticket = pool::make_ticket(core.id(), core.offset_of(allocation_), number);
  core.gave_tickets.store(true, std::memory_order_relaxed);
  // If we die before the ticket is out, the block stays in transit until somebody voids it.
  const pool::State held = pool::load_state(*allocation_.raw.state);
  pool::store_state(*allocation_.raw.state,
                    held.passed(Status::given, core.membership().id, number));
  core.count_blocks(pool::find_cache(core), -1);
  return ticket;
}

Buffer Block::release() noexcept {
  const Buffer released = buffer();
  detail::PoolBase* const base = std::exchange(allocation_.pool, nullptr);
  if (pool::is_usable(base)) {
    pool::Core& core = pool::core_of(*base);
    if (allocation_.origin == pool::Core::reference_origin) {
      // Without memory for the note, adopt() fails, and the reference goes with this member.
      (void)guarded([&] { return pool::note_released_reference(core, allocation_.raw); });
    }
    core.released_blocks.fetch_add(1, std::memory_order_relaxed);
    const pool::State held = pool::load_state(*allocation_.raw.state);
    pool::store_state(*allocation_.raw.state, held.passed(Status::released, core.membership().id));
    core.count_blocks(pool::find_cache(core), -1);
  }
  return released;
}

// Several members may hold one ticket, and reclaim() may race with them. One compare-and-swap picks
// the winner, so a death here leaves the block in transit or ours.
Result<Block> Pool::take(Ticket ticket) noexcept {
  PINYARD_TRY(pool::check_usable(core_, "Pool"));
  pool::Core& core = pool::core_of(*core_);
  const pool::Geometry& geometry = core.metadata().geometry();
  const std::size_t offset = (ticket.opaque[0] & pool::ticket_offset_mask) * detail::block_grain;
  const std::uint64_t number = ticket.opaque[1] & pool::State::tag_mask;
  if (!std::ranges::equal(ticket.opaque, pool::make_ticket(core.id(), offset, number).opaque) ||
      offset >= geometry.offset_of_reference(geometry.references)) {
    return fail(Errc::invalid, "this ticket belongs to another pool, or was garbled");
  }
  const std::optional<pool::Location> location = core.metadata().locate(offset);
  const pool::CriticalSection until_counted;
  while (location) {
    const pool::State state = pool::load_state(*location->state);
    if (state.status() != Status::given || state.tag() != number) break;
    core.will_hold(*location);
    if (pool::replace_state(*location->state, state,
                            state.passed(Status::held, core.membership().id))) {
      return core.make_block(*location, state);
    }
  }
  return Error::literal(Errc::stale, "this ticket was already taken or voided");
}

Result<Block> Pool::adopt(std::uintptr_t address) noexcept {
  PINYARD_TRY(pool::check_usable(core_, "Pool"));
  pool::Core& core = pool::core_of(*core_);
  const std::size_t offset = address - core.base();
  if (offset >= core.metadata().geometry().capacity()) {
    return fail(Errc::invalid, "the address ", Hex{address}, " lies outside this pool");
  }
  // A static container frees through PoolResource, and a thread's first block allocates its cache.
  if (pool::find_cache(core) == nullptr && os::ExitCheck::in_signal_handler()) {
    return Error::literal(Errc::gone, "the process is exiting from a signal handler");
  }
  std::optional<pool::Location> location = core.metadata().locate(offset);
  pool::State state = location ? pool::load_state(*location->state) : pool::free_state;
  if (state.has_references() && (location = pool::take_released_reference(core, offset))) {
    state = pool::load_state(*location->state);
  }
  const pool::CriticalSection until_counted;
  const pool::MemberId self = core.membership().id;
  if (state.is_free()) {
    return fail(Errc::invalid, "no live block starts at ", Hex{address},
                ": it was freed already, or the address is not one that release() gave");
  }
  if (state.status() != Status::released || state.member() != self ||
      !pool::replace_state(*location->state, state, state.passed(Status::held, self))) {
    return fail(Errc::invalid, "the block at ", Hex{address},
                " was not released by this member, or was adopted already");
  }
  core.released_blocks.fetch_sub(1, std::memory_order_relaxed);
  return core.make_block(*location, state);
}

}  // namespace pinyard
