// GPU memory, as Open MPI's accelerator framework describes it. Open MPI 4.1 has no such framework.
#pragma once

#include "opal_linkage.hpp"

#include <opal/mca/rcache/rcache.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include <pinyard/buffer.hpp>

namespace pinyard::openmpi {

struct AcceleratorAllocation {
  Buffer range;
  std::uint64_t id = 0;  // a later allocation at that address has another
};

#if OPAL_MAJOR_VERSION >= 5

inline constexpr std::uint32_t accelerator_memory = MCA_RCACHE_FLAGS_ACCELERATOR_MEM;
inline constexpr std::uint32_t accelerator_register = MCA_RCACHE_FLAGS_ACCELERATOR_REGISTER_MEM;

// Nothing if no accelerator of Open MPI's knows the address, or has an id for it. CUDA's has none
// for virtual memory.
inline std::optional<AcceleratorAllocation> allocation_around(const void* address) noexcept {
  void* base = nullptr;
  std::size_t size = 0;
  opal_accelerator_buffer_id_t id = 0;
  constexpr int any_device = MCA_ACCELERATOR_NO_DEVICE_ID;
  if (opal_accelerator.get_address_range == nullptr ||
      opal_accelerator.get_address_range(any_device, address, &base, &size) != OPAL_SUCCESS ||
      opal_accelerator.get_buffer_id(any_device, base, &id) != OPAL_SUCCESS) {
    return std::nullopt;
  }
  // To a cache this is memory of a device that pinyard has no driver for.
  return AcceleratorAllocation{{Memory::mmio, reinterpret_cast<std::uintptr_t>(base), size}, id};
}

inline bool was_freed(const AcceleratorAllocation& allocation) noexcept {
  const auto* base = reinterpret_cast<const void*>(allocation.range.address());
  int device = MCA_ACCELERATOR_NO_DEVICE_ID;
  std::uint64_t flags = 0;
  opal_accelerator_buffer_id_t id = 0;
  // check_addr comes first, because get_buffer_id prints a complaint about a free address.
  return opal_accelerator.check_addr(base, &device, &flags) <= 0 ||
         opal_accelerator.get_buffer_id(device, base, &id) != OPAL_SUCCESS || id != allocation.id;
}

inline std::uint64_t buffer_id(const mca_rcache_base_registration_t& record) noexcept {
  return record.gpu_bufID;
}
inline void set_buffer_id(mca_rcache_base_registration_t& record, std::uint64_t id) noexcept {
  record.gpu_bufID = id;
}

#else

inline constexpr std::uint32_t accelerator_memory = MCA_RCACHE_FLAGS_CUDA_GPU_MEM;
inline constexpr std::uint32_t accelerator_register = MCA_RCACHE_FLAGS_CUDA_REGISTER_MEM;

inline std::optional<AcceleratorAllocation> allocation_around(const void*) noexcept { return {}; }
inline bool was_freed(const AcceleratorAllocation&) noexcept { return false; }
inline std::uint64_t buffer_id(const mca_rcache_base_registration_t&) noexcept { return 0; }
inline void set_buffer_id(mca_rcache_base_registration_t&, std::uint64_t) noexcept {}

#endif

// No driver reports a free, and a registration keeps GPU memory pinned. So each allocation that is
// registered pays for a look at a few earlier ones. For any number of threads at once.
class RegisteredAllocations {
 public:
  void add(const AcceleratorAllocation& allocation) {
    const std::lock_guard lock{mutex_};
    by_address_[allocation.range.address()] = allocation;
    checks_due_.store(checks_per_allocation, std::memory_order_relaxed);
  }

  // Forgets some of those that have been freed, and returns their ranges.
  std::vector<Buffer> take_freed() {
    std::vector<Buffer> freed;
    if (checks_due_.load(std::memory_order_relaxed) == 0) return freed;
    const std::lock_guard lock{mutex_};
    auto next = by_address_.lower_bound(next_to_check_);
    for (auto left = std::min(checks_due_.exchange(0), by_address_.size()); left > 0; --left) {
      if (next == by_address_.end()) next = by_address_.begin();
      const auto checked = next++;
      if (was_freed(checked->second)) freed.push_back(by_address_.extract(checked).mapped().range);
    }
    next_to_check_ = next != by_address_.end() ? next->first : 0;
    return freed;
  }

 private:
  static constexpr std::size_t checks_per_allocation = 16;

  std::atomic<std::size_t> checks_due_{0};
  std::mutex mutex_;
  std::map<std::uintptr_t, AcceleratorAllocation> by_address_;
  std::uintptr_t next_to_check_ = 0;
};

}  // namespace pinyard::openmpi
