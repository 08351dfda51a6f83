// Pools of one kind behind a malloc-like interface. When they are full it adds another.
#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <vector>

#include <pinyard/pool.hpp>

namespace pinyard::openmpi {

struct GrowthStats {
  std::uint64_t allocations = 0;
  std::uint64_t frees = 0;
  std::uint64_t pools = 0;
  std::uint64_t trims = 0;
};

// For any number of threads at once.
class GrowingPool {
 public:
  // options.size is the least size of a pool, or 0. Free pages stay, and so stay registered, until
  // `spare_bytes` more have been in use than are now.
  GrowingPool(const PoolOptions& options, std::size_t spare_bytes) noexcept;

  Result<void*> allocate(std::size_t size, std::size_t alignment);
  Result<void*> resize(void* address, std::size_t size);  // unchanged on failure
  Result<void> free(void* address) noexcept;
  void trim() noexcept;
  GrowthStats stats() noexcept;

 private:
  // These need the lock.
  Result<Block> new_block(std::size_t size, std::size_t alignment);
  Result<void> grow(std::size_t size, std::size_t alignment);
  Result<Block> take_back(void* address) noexcept;
  void* hand_out(Block& block) noexcept;
  void trim_pools() noexcept;

  const PoolOptions options_;
  const std::size_t spare_bytes_;

  std::mutex mutex_;
  std::vector<Pool> pools_;
  std::size_t capacity_ = 0;
  std::size_t in_use_ = 0;
  std::size_t peak_since_trim_ = 0;
  GrowthStats stats_;
};

}  // namespace pinyard::openmpi
