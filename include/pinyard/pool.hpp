// Allocate: pools of private, shared, huge-page, window and GPU memory, and channels that move
// their blocks between processes. A shared pool survives the death of any of its members.
//
// Pool, Block, Sender and Receiver are owners: move-only, empty when default-constructed, and inert
// in a forked child, where calls answer Errc::forked. Each keeps its pool mapped, and may end on
// any thread. Calls on an empty one answer Errc::invalid.
#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>

#include <pinyard/buffer.hpp>
#include <pinyard/channel.hpp>
#include <pinyard/detail/pool_fast_path.hpp>
#include <pinyard/result.hpp>

namespace pinyard {

enum class Heap {
  automatic,  // slab for host memory of 4 MiB and more, otherwise range
  slab,       // size classes up to 1 MiB, without a lock; larger blocks as range
  range,      // best fit, with coalescing
  bump,       // each block after the last; space returns once all above it is free
};

// Each option is met, or the call fails.
struct PoolOptions {
  std::size_t size = 0;  // room for blocks; the bookkeeping and partly used slabs come on top
  Memory memory = Memory::host;
  int device = 0;              // the GPU's number
  bool shared = false;         // other processes may attach; a host pool with a path always is
  std::string_view path = {};  // empty: anonymous, gone with its last member
  std::size_t page_size = 0;   // 0: huge pages where they can be had
  int node = -1;               // the NUMA node to bind it to; -1: none
  Heap heap = Heap::automatic;
  // An anonymous shared pool that this user's processes can find(), in one network namespace. It
  // takes memory as it is used, and its name, of 1 to 63 bytes, goes with its last member.
  std::string_view name = {};
  // Pages that stay free for about a second go back to the system, even if no member makes another
  // call. Register such a pool only through a Cache, whose pins are spared.
  bool elastic = false;
  // The last member of a named pool waits this long while messages have had no receiver. Those who
  // find() or attach() the pool wait as long as its creator.
  std::chrono::nanoseconds linger = std::chrono::seconds{30};
  bool any_owner = false;  // for join_or_create(), as in OpenOptions
};

struct OpenOptions {
  bool any_owner = false;  // also join the file of another user, who can then reach every block
};

// Moves one block between members of a pool, over the caller's own transport.
struct Ticket {
  std::uint64_t opaque[2];  // NOLINT(modernize-avoid-c-arrays): plain bytes, as in C
};

// A piece of a pool, freed by reset() or the destructor. One thread at a time.
class Block {
 public:
  Block() noexcept = default;
  Block(Block&& other) noexcept : Block(other.allocation_) { other.allocation_.pool = nullptr; }
  Block& operator=(Block&& other) noexcept;
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  [[gnu::always_inline]] ~Block() { reset(); }

  explicit operator bool() const noexcept { return allocation_.pool != nullptr; }
  void reset() noexcept;

  // The size asked for, in every member. Empty for an empty Block.
  [[nodiscard]] Buffer buffer() const noexcept;

  // Another reference to the same bytes, with no copy. Each reference is a Block like any other: it
  // can be sent or given, and goes with its holder. The bytes are freed with the last one, in
  // whichever member. exhausted: the pool has its limit of references.
  PINYARD_EXPORT Result<Block> clone() const noexcept;

  // timed_out: a stopped member has kept the pool's lock for this long.
  PINYARD_EXPORT Result<Block> clone(std::chrono::nanoseconds wait) const noexcept;

  // May move the block, keeping its contents and alignment. Unchanged on failure. Shrinking needs
  // no room in the pool. busy: it has clones.
  PINYARD_EXPORT Result<void> resize(std::size_t size) noexcept;

  // Empties the Block. The memory outlives this process, until a member takes the ticket.
  PINYARD_EXPORT Result<Ticket> give() noexcept;

  // Empties the Block without freeing it, for free(pointer) interfaces; Pool::adopt() undoes it.
  // The memory stays valid while this member keeps the pool.
  PINYARD_EXPORT Buffer release() noexcept;

 private:
  friend class Pool;
  friend struct detail::PoolAccess;
  // Field by field, which lets the compiler keep a short-lived Block in registers.
  explicit Block(const detail::Allocation& allocation) noexcept
      : allocation_{allocation.pool,
                    {allocation.raw.state, allocation.raw.address},
                    allocation.size,
                    allocation.origin} {}

  mutable detail::Allocation allocation_;  // the first clone() makes a reference of this Block
};

// Inlined, as the Block's own destructor is. Otherwise a new Block passes through memory on its way
// out of the Result, and is tested again there.
template <>
[[gnu::always_inline]] inline Result<Block>::~Result() {
  if (ok_) [[likely]] {
    value_.~Block();
  } else {
    error_.~Error();
  }
}

template <>
[[gnu::always_inline]] inline Block Result<Block>::value() && {
  if (!ok_) [[unlikely]]
    detail::throw_bad_result(Error{std::move(error_)});
  return std::move(value_);
}

struct ReclaimOptions {
  bool tickets = false;  // also void the tickets that dead members gave and nobody took
};

struct PoolStats {
  std::uint64_t capacity = 0;    // bytes of room for blocks
  std::uint64_t used = 0;        // bytes in blocks, as asked for; dead members' until reclaimed
  std::uint64_t in_transit = 0;  // the bytes of `used` that were sent or given and have not arrived
  std::uint64_t members = 0;     // live ones
};

// One membership of a pool. Any number of threads may use it at once.
class Pool {
 public:
  Pool() noexcept = default;
  Pool(Pool&& other) noexcept : core_(std::exchange(other.core_, nullptr)) {}
  PINYARD_EXPORT Pool& operator=(Pool&& other) noexcept;
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool() { reset(); }

  explicit operator bool() const noexcept { return core_ != nullptr; }
  PINYARD_EXPORT void reset() noexcept;

  // busy: the name is taken, or a file is at options.path already, which is never replaced, or one
  // that was removed from there still has members. A file appears there only as a whole pool.
  PINYARD_EXPORT static Result<Pool> create(const PoolOptions& options) noexcept;

  // As create(), from text such as "size=1G,shared,page_size=2M".
  PINYARD_EXPORT static Result<Pool> from_hints(std::string_view hints) noexcept;

  // Hands out pieces of the caller's range, which must outlive the pool and its blocks. Keeps no
  // bookkeeping inside it, and never touches it except to move a block in resize().
  PINYARD_EXPORT static Result<Pool> over(Buffer range, Heap heap = Heap::automatic) noexcept;

  // Joins the pool that gave this descriptor. gone: no member of an anonymous pool is in reach.
  PINYARD_EXPORT static Result<Pool> attach(Wire descriptor) noexcept;

  // Joins the pool in a file. invalid: there is none. corrupt: not a sound pool. unsupported: a
  // newer format. denied: it is another user's. busy: it has replaced one that still has members.
  // A file that is refused is left as it was.
  PINYARD_EXPORT static Result<Pool> open(std::string_view path, OpenOptions options = {}) noexcept;

  // Joins this user's pool of that name. gone: nobody has it. denied: another user occupies the
  // name. timed_out: all its members are stopped.
  PINYARD_EXPORT static Result<Pool> find(std::string_view name) noexcept;

  // With a name or a path. Processes may race, and all end in one pool. A pool that is there
  // already is joined as it is, whatever its size and other options.
  PINYARD_EXPORT static Result<Pool> join_or_create(const PoolOptions& options) noexcept;

  // Random, and the same in every member. Zeroes for an empty Pool.
  [[nodiscard]] PINYARD_EXPORT std::array<std::uint64_t, 2> id() const noexcept;

  // Whoever has these bytes can join. They live as long as the Pool. Empty unless it is shared.
  [[nodiscard]] PINYARD_EXPORT Wire descriptor() const noexcept;

  // The range that holds every block. Register it once, and every block is a hit.
  [[nodiscard]] PINYARD_EXPORT Buffer extent() const noexcept;

  // The alignment is a power of two; blocks are aligned to 64 bytes at least. The contents are
  // unspecified. exhausted: no room, even after reclaiming; it does not wait for a block's end.
  Result<Block> allocate(std::size_t size, std::size_t alignment = 0) noexcept;

  // Sleeps until there is room (timed_out). exhausted at once if even an empty pool is too small.
  PINYARD_EXPORT Result<Block> allocate(std::size_t size, std::size_t alignment,
                                        std::chrono::nanoseconds wait) noexcept;

  // Safe in a signal handler. The calls of allocate() that wait now, or else the next one that
  // would, answer interrupted.
  PINYARD_EXPORT void interrupt() noexcept;

  // stale: taken or voided already.
  PINYARD_EXPORT Result<Block> take(Ticket ticket) noexcept;

  // Takes back a block that this member released. invalid: any other address.
  PINYARD_EXPORT Result<Block> adopt(std::uintptr_t address) noexcept;

  // A channel is made by its first use; its name has 1 to 63 bytes. It has any number of senders,
  // and either one live receiver or any number of shared ones (busy).
  PINYARD_EXPORT Result<Sender> sender(std::string_view channel,
                                       SenderOptions options = {}) noexcept;
  PINYARD_EXPORT Result<Receiver> receiver(std::string_view channel,
                                           ReceiverOptions options = {}) noexcept;

  // A new channel, with a name that the pool never gives again. It ends with its last receiver,
  // however that ends: what waits in it is freed, and sender(name) and send() answer `gone`.
  // If it is `shared`, others may open it by that name.
  PINYARD_EXPORT Result<Receiver> inbox(ReceiverOptions options = {}) noexcept;

  // Frees what waits in a channel, and its name; returns those bytes. busy: it has a live end.
  PINYARD_EXPORT Result<std::size_t> remove_channel(std::string_view channel) noexcept;

  // Lingers now, as this member would at its end. For a process that is about to call _exit().
  PINYARD_EXPORT void linger() noexcept;

  // Frees what dead members held, and returns those bytes.
  PINYARD_EXPORT Result<std::size_t> reclaim(ReclaimOptions options = {}) noexcept;

  // Gives free pages back to the system, and returns those bytes. Spares registered pages.
  PINYARD_EXPORT Result<std::size_t> trim() noexcept;

  // corrupt: the bookkeeping contradicts itself. stale: the pool's file was removed or replaced.
  // Both calls take time for each block.
  PINYARD_EXPORT Result<void> check() const noexcept;
  [[nodiscard]] PINYARD_EXPORT PoolStats stats() const noexcept;  // zeroes if empty or inherited

 private:
  friend struct detail::PoolAccess;
  detail::PoolBase* core_ = nullptr;
};

[[gnu::always_inline]] inline Result<Block> Pool::allocate(std::size_t size,
                                                           std::size_t alignment) noexcept {
  detail::PoolBase* const pool = core_;
  detail::PoolCache& cache = *detail::current_pool_cache;
  const bool ordinary = size - 1 < detail::largest_class_size && alignment <= detail::block_grain &&
                        (alignment & (alignment - 1)) == 0;
  if (ordinary && pool != nullptr && cache.pool.load(std::memory_order_relaxed) == pool)
      [[likely]] {
    const unsigned size_class = detail::size_class_of(size);
    const std::uint64_t state = cache.held | std::uint64_t{size} << detail::state_size_shift;
    detail::RawBlock raw{};
    if (detail::pop_block(cache, size_class, state, raw)) [[likely]] {
      return Block{{pool, raw, size, cache.classes[size_class].origin}};
    }
  }
  Result<detail::Allocation> allocation = detail::allocate_slowly(pool, size, alignment);
  if (!allocation) {
    return std::move(allocation).error();
  }
  return Block{*allocation};
}

[[gnu::always_inline]] inline void Block::reset() noexcept {
  detail::PoolBase* const pool = std::exchange(allocation_.pool, nullptr);
  if (pool == nullptr) {
    return;
  }
  // The origins match only if the block came from a slab that this very thread still owns.
  detail::PoolCache& cache = *detail::current_pool_cache;
  const std::uint64_t size_class = allocation_.origin & detail::PoolCache::origin_mask;
  if (cache.classes[size_class].origin != allocation_.origin ||
      !detail::push_block(cache, size_class, allocation_.raw)) [[unlikely]] {
    detail::free_slowly(pool, allocation_.raw, allocation_.origin);
  }
}

[[gnu::always_inline]] inline Block& Block::operator=(Block&& other) noexcept {
  const detail::Allocation allocation = other.allocation_;
  other.allocation_.pool = nullptr;
  reset();
  allocation_ = allocation;
  return *this;
}

inline Buffer Block::buffer() const noexcept {
  if (allocation_.pool == nullptr) {
    return {Memory::host, 0, 0};
  }
  return {allocation_.pool->memory, allocation_.raw.address, allocation_.size,
          allocation_.pool->device};
}

}  // namespace pinyard
