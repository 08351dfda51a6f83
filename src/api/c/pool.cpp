#include "api/c/pool.hpp"

using namespace pinyard;

static_assert(c::same(PINYARD_HEAP_AUTOMATIC, Heap::automatic) &&
              c::same(PINYARD_HEAP_SLAB, Heap::slab) && c::same(PINYARD_HEAP_RANGE, Heap::range) &&
              c::same(PINYARD_HEAP_BUMP, Heap::bump));

namespace pinyard::c {

namespace {

Result<PoolOptions> pool_options_from(const pinyard_pool_options* options) noexcept {
  const auto given = read_struct(options);
  PINYARD_TRY(given);
  PINYARD_TRY(require_known(given->flags,
                            PINYARD_POOL_SHARED | PINYARD_POOL_ON_NODE | PINYARD_POOL_ELASTIC |
                                PINYARD_POOL_ANY_OWNER | PINYARD_POOL_LINGER,
                            "a pool's flags"));
  const auto memory = enum_from(given->memory, Memory::cuda_managed, "kind of memory");
  PINYARD_TRY(memory);
  const auto heap = enum_from(given->heap, Heap::bump, "heap");
  PINYARD_TRY(heap);
  const bool on_node = (given->flags & PINYARD_POOL_ON_NODE) != 0;
  if (!on_node && given->node > 0) {
    return fail(Errc::invalid, "node ", given->node, " needs the flag PINYARD_POOL_ON_NODE");
  }
  return PoolOptions{.size = given->size,
                     .memory = *memory,
                     .device = given->device,
                     .shared = (given->flags & PINYARD_POOL_SHARED) != 0,
                     .path = text_from(given->path),
                     .page_size = given->page_size,
                     .node = on_node ? given->node : -1,
                     .heap = *heap,
                     .name = text_from(given->name),
                     .elastic = (given->flags & PINYARD_POOL_ELASTIC) != 0,
                     .linger = (given->flags & PINYARD_POOL_LINGER) != 0 ? wait_from(given->linger)
                                                                         : PoolOptions{}.linger,
                     .any_owner = (given->flags & PINYARD_POOL_ANY_OWNER) != 0};
}

}  // namespace
}  // namespace pinyard::c

pinyard_status pinyard_pool_create(const pinyard_pool_options* options, pinyard_pool** pool) {
  return c::create(pool, [&]() -> Result<Pool> {
    const auto converted = c::pool_options_from(options);
    PINYARD_TRY(converted);
    return Pool::create(*converted);
  });
}

pinyard_status pinyard_pool_from_hints(const char* hints, pinyard_pool** pool) {
  return c::create(pool, [&] { return Pool::from_hints(c::text_from(hints)); });
}

pinyard_status pinyard_pool_over(pinyard_buffer range, pinyard_heap heap, pinyard_pool** pool) {
  return c::create(pool, [&]() -> Result<Pool> {
    const auto buffer = c::buffer_from(range);
    PINYARD_TRY(buffer);
    const auto chosen = c::enum_from(heap, Heap::bump, "heap");
    PINYARD_TRY(chosen);
    return Pool::over(*buffer, *chosen);
  });
}

pinyard_status pinyard_pool_attach(const void* descriptor, size_t descriptor_size,
                                   pinyard_pool** pool) {
  return c::create(pool, [&] { return Pool::attach(c::wire_from(descriptor, descriptor_size)); });
}

pinyard_status pinyard_pool_open(const char* path, pinyard_pool** pool) {
  return pinyard_pool_open_with(path, 0, pool);
}

pinyard_status pinyard_pool_open_with(const char* path, uint64_t flags, pinyard_pool** pool) {
  return c::create(pool, [&]() -> Result<Pool> {
    PINYARD_TRY(c::require_known(flags, PINYARD_POOL_ANY_OWNER, "the flags of open"));
    return Pool::open(c::text_from(path), {.any_owner = flags != 0});
  });
}

pinyard_status pinyard_pool_find(const char* name, pinyard_pool** pool) {
  return c::create(pool, [&] { return Pool::find(c::text_from(name)); });
}

pinyard_status pinyard_pool_join_or_create(const pinyard_pool_options* options,
                                           pinyard_pool** pool) {
  return c::create(pool, [&]() -> Result<Pool> {
    const auto converted = c::pool_options_from(options);
    PINYARD_TRY(converted);
    return Pool::join_or_create(*converted);
  });
}

pinyard_status pinyard_pool_id(const pinyard_pool* pool, uint64_t id[2]) {
  return c::run([&]() -> Result<void> {
    PINYARD_TRY(c::require(pool, "the pool"));
    PINYARD_TRY(c::require(id, "the place for the id"));
    std::ranges::copy(c::owner(pool).id(), id);
    return {};
  });
}

void pinyard_pool_destroy(pinyard_pool* pool) { c::destroy(pool); }

const void* pinyard_pool_descriptor(const pinyard_pool* pool, size_t* size) {
  return c::to_c(c::owner(pool).descriptor(), size);
}

pinyard_buffer pinyard_pool_extent(const pinyard_pool* pool) {
  return c::to_c(c::owner(pool).extent());
}

pinyard_status pinyard_pool_allocate(pinyard_pool* pool, size_t size, size_t alignment,
                                     pinyard_block** block) {
  return c::create(block, [&] { return c::owner(pool).allocate(size, alignment); });
}

pinyard_status pinyard_pool_allocate_within(pinyard_pool* pool, size_t size, size_t alignment,
                                            uint64_t wait, pinyard_block** block) {
  return c::create(block,
                   [&] { return c::owner(pool).allocate(size, alignment, c::wait_from(wait)); });
}

void pinyard_pool_linger(pinyard_pool* pool) {
  if (pool != nullptr) c::owner(pool).linger();
}

void pinyard_pool_interrupt(pinyard_pool* pool) {
  if (pool != nullptr) c::owner(pool).interrupt();
}

pinyard_status pinyard_pool_take(pinyard_pool* pool, pinyard_ticket ticket, pinyard_block** block) {
  return c::create(block, [&] { return c::owner(pool).take(std::bit_cast<Ticket>(ticket)); });
}

pinyard_status pinyard_pool_adopt(pinyard_pool* pool, void* address, pinyard_block** block) {
  return c::create(block,
                   [&] { return c::owner(pool).adopt(reinterpret_cast<std::uintptr_t>(address)); });
}

pinyard_status pinyard_pool_reclaim(pinyard_pool* pool, uint64_t flags, size_t* bytes) {
  return c::run([&]() -> Result<void> {
    PINYARD_TRY(c::require_known(flags, PINYARD_RECLAIM_TICKETS, "the flags of reclaim"));
    return c::deliver(bytes, c::owner(pool).reclaim({.tickets = flags != 0}));
  });
}

pinyard_status pinyard_pool_trim(pinyard_pool* pool, size_t* bytes) {
  return c::run([&] { return c::deliver(bytes, c::owner(pool).trim()); });
}

pinyard_status pinyard_pool_check(const pinyard_pool* pool) {
  return c::run([&] { return c::owner(pool).check(); });
}

pinyard_status pinyard_pool_get_stats(const pinyard_pool* pool, pinyard_pool_stats* stats) {
  return c::run([&]() -> Result<void> {
    PINYARD_TRY(c::require(pool, "the pool"));
    const PoolStats now = c::owner(pool).stats();
    return c::write_struct(stats, {0, now.capacity, now.used, now.in_transit, now.members});
  });
}

pinyard_buffer pinyard_block_buffer(const pinyard_block* block) {
  return c::to_c(c::owner(block).buffer());
}

pinyard_status pinyard_block_clone(const pinyard_block* block, pinyard_block** clone) {
  return c::create(clone, [&] { return c::owner(block).clone(); });
}

pinyard_status pinyard_block_clone_within(const pinyard_block* block, uint64_t wait,
                                          pinyard_block** clone) {
  return c::create(clone, [&] { return c::owner(block).clone(c::wait_from(wait)); });
}

pinyard_status pinyard_block_resize(pinyard_block* block, size_t size) {
  return c::run([&] { return c::owner(block).resize(size); });
}

void pinyard_block_free(pinyard_block* block) { c::destroy(block); }

pinyard_status pinyard_block_give(pinyard_block** block, pinyard_ticket* ticket) {
  return c::pass_on(block, [&](Block& given) -> Result<void> {
    PINYARD_TRY(c::require(ticket, "the place for the ticket"));
    const auto made = given.give();
    PINYARD_TRY(made);
    *ticket = std::bit_cast<pinyard_ticket>(*made);
    return {};
  });
}

pinyard_buffer pinyard_block_release(pinyard_block** block) {
  if (block == nullptr || *block == nullptr) return {};
  const Buffer released = c::owner(*block).release();
  c::destroy(std::exchange(*block, nullptr));
  return c::to_c(released);
}
