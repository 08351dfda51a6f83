// Open MPI's memory pool interface, served by a growing pool.
#pragma once

#include "component.hpp"

#include <opal/mca/mpool/mpool.h>

#include <atomic>
#include <string>

#include "growing_pool.hpp"

namespace pinyard::openmpi {

struct MpoolOptions {
  std::size_t spare_bytes = 0;
  bool print_stats = false;
};

// Serves one text of hints. With no hints it keeps up to spare_bytes of the blocks that malloc
// would unmap at each free, and leaves the others to malloc, which stock Open MPI uses for all.
class Mpool : public mca_mpool_base_module_t {
 public:
  Mpool(mca_mpool_base_component_t& component, std::string_view hints, const PoolOptions& pool,
        const MpoolOptions& options);

  const std::string& hints() const noexcept { return hints_; }

  // `caller` is the return address of mpool_alloc, or null.
  void* allocate(std::size_t size, std::size_t alignment, const void* caller) noexcept;
  void* reallocate(void* address, std::size_t size) noexcept;
  void free(void* address) noexcept;
  // Blocks that the program never freed stay usable after this, as those of malloc do.
  void finalize() noexcept;

 private:
  void* allocate_from_pool(std::size_t size, std::size_t alignment, bool optional) noexcept;
  bool may_overcommit(std::size_t size) noexcept;

  const std::string hints_;
  const bool on_host_;
  const MpoolOptions options_;
  GrowingPool pool_;
  std::atomic<std::size_t> largest_granted_;  // by the kernel, to one private mapping
  std::atomic<bool> complained_{false};
  std::atomic<std::uint64_t> allocations_{0};  // counted only for print_stats
  std::atomic<std::uint64_t> frees_{0};
};

}  // namespace pinyard::openmpi
