// Pools of one kind behind a malloc-like interface. When they are full it adds another.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <mutex>
#include <new>

#include <pinyard/pool.hpp>

namespace pinyard::openmpi {

struct GrowthStats {
  std::uint64_t pools = 0;
  std::uint64_t refusals = 0;  // by a pool that was full
};

// The word before each block of host memory. A pool's block has the complement of its address
// there, so a block from elsewhere that has the address itself is never taken for one.
inline std::uintptr_t& mark_before(void* address) noexcept {
  return static_cast<std::uintptr_t*>(address)[-1];
}

// For any number of threads at once. It must outlive every thread that has used it.
class GrowingPool {
 public:
  // try_allocate() goes up to this size, which no limit on overcommitting refuses.
  static constexpr std::size_t largest_unchecked_size = std::size_t{16} << 20U;

  // options.size is the least size of a pool, or 0.
  explicit GrowingPool(const PoolOptions& options) : options_{options} {}

  // The usual requests. When it answers null, allocate() has the answer.
  [[gnu::always_inline]] void* try_allocate(std::size_t size, std::size_t alignment) noexcept {
    Pool* const pool = host_pool_.load(std::memory_order_acquire);  // pairs with use()
    if (pool == nullptr || size > largest_unchecked_size || alignment > header_room ||
        (alignment & (alignment - 1)) != 0) {
      return nullptr;
    }
    Result<Block> block = pool->allocate(header_room + size);
    if (!block) return nullptr;
    count(size);
    return Header::wrap(*block, header_room);
  }

  // It adds no pool that would take the room in all of them beyond `max_capacity`.
  Result<void*> allocate(std::size_t size, std::size_t alignment, std::size_t max_capacity);

  // False unless a block that is in use starts there.
  [[gnu::always_inline]] bool free(void* address) noexcept {
    if (options_.memory != Memory::host) return static_cast<bool>(adopt(address));
    Header* const header = Header::before(address);
    if (header == nullptr) return false;
    mark_before(address) = 0;
    const Block freed = std::move(header->block);  // out of the bytes that it frees
    return true;
  }

  Result<Buffer> block_at(void* address) noexcept;
  GrowthStats stats() noexcept;

 private:
  static constexpr std::size_t header_room = 64;

  // Host memory carries its own Block in front, so that a free needs no table and no lock.
  struct Header {
    [[gnu::always_inline]] static void* wrap(Block& block, std::size_t offset) noexcept {
      const std::uintptr_t address = block.buffer().address() + offset;
      void* const start = reinterpret_cast<void*>(address);
      new (place_before(start)) Header{std::move(block)};
      mark_before(start) = ~address;
      return start;
    }

    static Header* before(void* start) noexcept {
      const auto address = reinterpret_cast<std::uintptr_t>(start);
      const bool is_marked = address % header_room == 0 && mark_before(start) == ~address;
      return is_marked ? place_before(start) : nullptr;
    }

    static Header* place_before(void* start) noexcept {
      return reinterpret_cast<Header*>(&mark_before(start)) - 1;
    }

    Block block;
  };
  static_assert(sizeof(Header) + sizeof(std::uintptr_t) <= header_room);

  // No atomic addition: a lost one only makes the next pool come a little early.
  void count(std::size_t size) noexcept {
    bytes_this_round_.store(bytes_this_round_.load(std::memory_order_relaxed) + header_room + size,
                            std::memory_order_relaxed);
  }

  Result<Block> adopt(void* address) noexcept;

  // These need the lock.
  Result<Block> new_block(std::size_t size, std::size_t alignment, std::size_t max_capacity);
  Block try_pool(std::size_t index, std::size_t size, std::size_t alignment) noexcept;
  Result<Block> grow(std::size_t size, std::size_t alignment, std::size_t max_capacity);
  void use(std::size_t index) noexcept;

  const PoolOptions options_;
  std::atomic<Pool*> host_pool_{nullptr};         // the current pool, if it is host memory
  std::atomic<std::size_t> bytes_this_round_{0};  // allocated since the last pool was last left

  std::mutex mutex_;
  std::deque<Pool> pools_;  // oldest first; each serves until it refuses, and then the next
  std::size_t current_ = 0;
  std::size_t capacity_ = 0;
  std::uint64_t refusals_ = 0;
};

}  // namespace pinyard::openmpi
