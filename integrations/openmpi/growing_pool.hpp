// Pools of one kind behind a malloc-like interface. When they are full it adds another.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>

#include <pinyard/pool.hpp>

namespace pinyard::openmpi {

struct GrowthStats {
  std::uint64_t pools = 0;
  std::uint64_t trims = 0;     // of one pool each
  std::uint64_t refusals = 0;  // by a pool that was full
};

// For any number of threads at once. It must outlive every thread that has used it.
class GrowingPool {
 public:
  // options.size is the least size of a pool, or 0. Free pages stay, and so stay registered, until
  // `spare_bytes` more have been in use than are now.
  GrowingPool(const PoolOptions& options, std::size_t spare_bytes) noexcept;

  // It adds no pool that would take the room in all of them beyond `max_capacity`.
  Result<void*> allocate(std::size_t size, std::size_t alignment, std::size_t max_capacity);
  Result<void> free(void* address) noexcept;
  Result<Buffer> block_at(void* address) noexcept;
  void trim() noexcept;
  GrowthStats stats() noexcept;

 private:
  struct Arena {
    Pool pool;
    std::uintptr_t begin = 0;  // of its extent
    // A request of this size or more failed here, and too little has been freed since.
    std::size_t refused_size = SIZE_MAX;
    std::size_t freed_since_refusal = 0;
    bool freed_since_trim = false;
  };

  struct Recent {
    Block block;
    std::uintptr_t address = 0;  // 0 unless it has a block that is in use
  };
  struct Idle {
    Recent* slot;
    std::uintptr_t address;
    std::size_t size;
  };

  bool is_small(std::size_t size, std::size_t alignment) const noexcept;
  void count_small(std::uintptr_t address, std::ptrdiff_t bytes) noexcept;
  void report_small(std::uintptr_t address, std::ptrdiff_t bytes) noexcept;
  Result<void*> allocate_locked(std::size_t size, std::size_t alignment, std::size_t max_capacity);
  Result<void> free_locked(std::uintptr_t address) noexcept;

  // These need the lock.
  void* reuse_idle(std::size_t size, std::size_t alignment) noexcept;
  void forget_idle(std::size_t position) noexcept;
  void drop_idle() noexcept;
  Result<Block> new_block(std::size_t size, std::size_t alignment, std::size_t max_capacity);
  Block try_arena(Arena& arena, std::size_t size, std::size_t alignment) noexcept;
  Result<Block> grow(std::size_t size, std::size_t alignment, std::size_t max_capacity);
  Arena* arena_of(std::uintptr_t address) noexcept;
  Recent& recent_slot(std::uintptr_t address) noexcept;
  Result<Block> adopt(std::uintptr_t address) noexcept;
  void* hand_out(Block& block) noexcept;
  void drop(Block& block) noexcept;
  void note_freed(std::uintptr_t address, std::size_t bytes) noexcept;
  void count(std::ptrdiff_t bytes) noexcept;
  void trim_arenas() noexcept;

  const PoolOptions options_;
  const std::size_t spare_bytes_;
  std::atomic<Pool*> small_blocks_from_{nullptr};

  std::mutex mutex_;
  std::map<std::uintptr_t, Arena> arenas_;  // by the end of the extent; never erased
  Arena* current_ = nullptr;                // it served the last request
  // The latest blocks, by a hash of the address. Others are released to their pool and adopted
  // again, which costs more than a whole malloc.
  std::array<Recent, 256> recent_;
  // Those of them that were freed last, oldest first. They wait for a request of about their size.
  std::array<Idle, 8> idle_{};
  std::size_t idle_count_ = 0;
  std::size_t capacity_ = 0;
  std::ptrdiff_t in_use_ = 0;
  std::ptrdiff_t peak_since_trim_ = 0;
  GrowthStats stats_;
};

}  // namespace pinyard::openmpi
