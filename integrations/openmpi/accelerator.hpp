// GPU memory, as Open MPI's accelerator framework describes it. Open MPI 4.1 has no such framework.
#pragma once

#include "opal_linkage.hpp"

#include <opal/mca/rcache/rcache.h>

#include <cstdint>
#include <optional>

#include <pinyard/buffer.hpp>

namespace pinyard::openmpi {

struct AcceleratorAllocation {
  Buffer range;
  std::uint64_t id = 0;  // a later allocation at that address has another
};

#if OPAL_MAJOR_VERSION >= 5

inline constexpr bool has_accelerators = true;
inline constexpr std::uint32_t accelerator_memory = MCA_RCACHE_FLAGS_ACCELERATOR_MEM;
inline constexpr std::uint32_t accelerator_register = MCA_RCACHE_FLAGS_ACCELERATOR_REGISTER_MEM;

// Nothing if no accelerator of Open MPI's knows the address.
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

inline std::uint64_t buffer_id(const mca_rcache_base_registration_t& record) noexcept {
  return record.gpu_bufID;
}
inline void set_buffer_id(mca_rcache_base_registration_t& record, std::uint64_t id) noexcept {
  record.gpu_bufID = id;
}

#else

inline constexpr bool has_accelerators = false;
inline constexpr std::uint32_t accelerator_memory = MCA_RCACHE_FLAGS_CUDA_GPU_MEM;
inline constexpr std::uint32_t accelerator_register = MCA_RCACHE_FLAGS_CUDA_REGISTER_MEM;

inline std::optional<AcceleratorAllocation> allocation_around(const void*) noexcept { return {}; }
inline std::uint64_t buffer_id(const mca_rcache_base_registration_t&) noexcept { return 0; }
inline void set_buffer_id(mca_rcache_base_registration_t&, std::uint64_t) noexcept {}

#endif

}  // namespace pinyard::openmpi
