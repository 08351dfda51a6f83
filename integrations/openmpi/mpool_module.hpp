// Open MPI's memory pool interface, served by a growing pool.
#pragma once

#include "component.hpp"

#include <opal/mca/mpool/mpool.h>

#include <atomic>
#include <string>

#include "growing_pool.hpp"

namespace pinyard::openmpi {

// Serves one text of hints. With none, its pools hold only blocks that malloc would map
// anew each time. Blocks that the program never frees stay usable after MPI_Finalize.
class Mpool : public mca_mpool_base_module_t {
 public:
  Mpool(mca_mpool_base_component_t& component, std::string_view hints, const PoolOptions& pool,
        bool counts);

  const std::string& hints() const noexcept { return hints_; }

  // `caller` is the return address of mpool_alloc, or null.
  void* allocate(std::size_t size, std::size_t alignment, const void* caller) noexcept;
  void* reallocate(void* address, std::size_t size) noexcept;
  void free(void* address) noexcept;
  void print_stats() noexcept;

 private:
  void* allocate_slowly(std::size_t size, std::size_t alignment, const void* caller) noexcept;
  bool may_decline(const void* caller) const noexcept;
  bool may_overcommit(std::size_t size) noexcept;

  const std::string hints_;
  const bool on_host_;
  const bool counts_;  // allocations and frees
  GrowingPool pool_;
  std::atomic<std::size_t> largest_granted_;  // by the kernel, to one private mapping
  std::atomic<bool> complained_{false};
  std::atomic<std::uint64_t> allocations_{0};
  std::atomic<std::uint64_t> frees_{0};
};

}  // namespace pinyard::openmpi
