// Virtual memory management (cuMemCreate and its kin) of the double.
#include <unistd.h>

#include <algorithm>
#include <span>

#include "state.hpp"

namespace cuda_double {
namespace {

CUmemGenericAllocationHandle add_physical(std::shared_ptr<Storage> storage, unsigned handle_types) {
  state().physicals[++state().last_id] = {std::move(storage), handle_types};
  return state().last_id;
}

Physical* physical_of(CUmemGenericAllocationHandle handle) {
  const auto entry = state().physicals.find(handle);
  return entry == state().physicals.end() ? nullptr : &entry->second;
}

void release_physical(CUmemGenericAllocationHandle handle) {
  if (--state().physicals.at(handle).references == 0) {
    state().physicals.erase(handle);
  }
}

bool any_mapping_in(CUdeviceptr address, std::size_t size) {
  const auto next = state().regions.lower_bound(address);
  return region_at(address) != nullptr ||
         (next != state().regions.end() && next->first < address + size);
}

// The mappings that make up exactly this range; none if it has a hole or cuts one.
std::vector<Region*> whole_mappings(CUdeviceptr address, std::size_t size) {
  std::vector<Region*> found;
  for (CUdeviceptr at = address; at != address + size; at += found.back()->size) {
    Region* region = region_at(at);
    if (region == nullptr || region->kind != Kind::virtual_mapping || region->base != at ||
        at + region->size > address + size) {
      return {};
    }
    found.push_back(region);
  }
  return found;
}

}  // namespace
}  // namespace cuda_double

using namespace cuda_double;

CUresult cuMemGetAllocationGranularity(size_t* size, const CUmemAllocationProp* /*properties*/,
                                       CUmemAllocationGranularity_flags /*option*/) {
  return call(__func__, Needs::init, [&] {
    *size = granularity;
    return CUDA_SUCCESS;
  });
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t size,
                     const CUmemAllocationProp* properties, unsigned long long flags) {
  return call(__func__, Needs::init, [&] {
    if (size == 0 || size % granularity != 0 || flags != 0 || !is_device(properties->location.id)) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    auto storage = create_memory(properties->location.id, size);
    if (storage == nullptr) {
      return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *handle = add_physical(std::move(storage), properties->requestedHandleTypes);
    return CUDA_SUCCESS;
  });
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  return call(__func__, Needs::init, [&] {
    if (physical_of(handle) == nullptr) {
      stop("cuMemRelease of a handle that is not valid is undefined");
    }
    release_physical(handle);
    return CUDA_SUCCESS;
  });
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle* handle, void* address) {
  return call(__func__, Needs::init, [&] {
    const Region* region = region_at(reinterpret_cast<CUdeviceptr>(address));
    if (region == nullptr || region->kind != Kind::virtual_mapping) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    *handle = region->handle;
    ++physical_of(*handle)->references;
    return CUDA_SUCCESS;
  });
}

CUresult cuMemExportToShareableHandle(void* descriptor, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags) {
  return call(__func__, Needs::init, [&] {
    const Physical* physical = physical_of(handle);
    if (physical == nullptr || type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR ||
        (physical->handle_types & type) == 0 || flags != 0) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    *static_cast<int*>(descriptor) = dup(physical->storage->descriptor());
    return CUDA_SUCCESS;
  });
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle* handle, void* descriptor,
                                        CUmemAllocationHandleType type) {
  return call(__func__, Needs::init, [&] {
    if (type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) {
      return CUDA_ERROR_NOT_PERMITTED;
    }
    auto storage = open_by_descriptor(static_cast<int>(reinterpret_cast<intptr_t>(descriptor)));
    if (storage == nullptr) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    *handle = add_physical(std::move(storage), type);
    state().physicals.at(*handle).imported = true;
    return CUDA_SUCCESS;
  });
}

CUresult cuMemAddressReserve(CUdeviceptr* address, size_t size, size_t alignment,
                             CUdeviceptr /*hint*/, unsigned long long flags) {
  return call(__func__, Needs::init, [&] {
    if (size == 0 || size % granularity != 0 || (alignment & (alignment - 1)) != 0 || flags != 0) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    *address = reserve_addresses(size, std::max(alignment, granularity));
    return CUDA_SUCCESS;
  });
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size) {
  return call(__func__, Needs::init, [&] {
    const auto entry = state().reservations.find(address);
    if (entry == state().reservations.end() || entry->second != size ||
        any_mapping_in(address, size)) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    state().reservations.erase(entry);
    return CUDA_SUCCESS;
  });
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags) {
  return call(__func__, Needs::init, [&] {
    Physical* physical = physical_of(handle);
    const auto room = entry_around(state().reservations, address, std::identity());
    if (physical == nullptr || room == state().reservations.end() || flags != 0 ||
        address % granularity != 0 || address + size > room->first + room->second ||
        any_mapping_in(address, size)) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    if (offset != 0 || size != physical->storage->size()) {
      return CUDA_ERROR_NOT_SUPPORTED;
    }
    ++physical->references;
    Region& region = add_region(Kind::virtual_mapping, address, physical->storage);
    region.handle = handle;
    region.exporter.opens = physical->imported ? 1 : 0;
    return CUDA_SUCCESS;
  });
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size) {
  return call(__func__, Needs::init, [&] {
    const std::vector<Region*> mappings = whole_mappings(address, size);
    for (const Region* region : mappings) {
      const CUdeviceptr base = region->base;
      release_physical(region->handle);
      state().regions.erase(base);
    }
    return mappings.empty() ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
  });
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc* rights,
                        size_t count) {
  return call(__func__, Needs::init, [&] {
    const std::vector<Region*> mappings = whole_mappings(address, size);
    for (Region* region : mappings) {
      for (const CUmemAccessDesc& right : std::span(rights, count)) {
        const int device = right.location.id;
        if (!is_device(device) || !can_reach(device, region->storage->device())) {
          return CUDA_ERROR_INVALID_DEVICE;
        }
        region->access.at(static_cast<std::size_t>(device)) = right.flags;
      }
    }
    return mappings.empty() ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
  });
}

CUresult cuMemGetAccess(unsigned long long* flags, const CUmemLocation* location,
                        CUdeviceptr address) {
  return call(__func__, Needs::init, [&] {
    const Region* region = region_at(address);
    if (region == nullptr || region->kind != Kind::virtual_mapping || !is_device(location->id)) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    *flags = static_cast<unsigned>(region->access.at(static_cast<std::size_t>(location->id)));
    return CUDA_SUCCESS;
  });
}
