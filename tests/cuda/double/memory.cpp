// Addresses, allocations and pointer attributes of the double.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "state.hpp"

namespace cuda_double {
namespace {

constexpr std::size_t arena_bytes = 8 * device_bytes;
constexpr std::size_t small_alignment = 512;  // so small allocations share pages, as on a GPU

CUdeviceptr arena() {
  static const auto base = reinterpret_cast<CUdeviceptr>(
      mmap(nullptr, arena_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  return base;
}

CUresult allocate(Kind kind, CUdeviceptr* address, std::size_t size) {
  if (size == 0) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  auto storage = create_memory(current_context()->device, size);
  if (storage == nullptr) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  *address = kind == Kind::managed
                 ? reinterpret_cast<CUdeviceptr>(storage->bytes())
                 : reserve_addresses(size, size < granularity / 2 ? small_alignment : granularity);
  add_region(kind, *address, std::move(storage));
  return CUDA_SUCCESS;
}

// All zero for an address that the driver does not know.
struct Attributes {
  CUcontext context = nullptr;
  unsigned memory_type = 0;
  unsigned sync_memops = 0;
  unsigned long long id = 0;
  unsigned managed = 0;
  int device = 0;
  unsigned legacy_capable = 0;
  CUdeviceptr start = 0;
  std::size_t size = 0;
  unsigned mapped = 0;
  unsigned long long handle_types = 0;
  void* pool = nullptr;
};

Attributes attributes_at(CUdeviceptr address) {
  Attributes found;
  auto& hosts = state().host_ranges;
  if (auto host = entry_around(hosts, address, std::mem_fn(&HostRange::size));
      host != hosts.end()) {
    found.context = host->second.context;
    found.memory_type = CU_MEMORYTYPE_HOST;
    found.start = host->first;
    found.size = host->second.size;
    found.mapped = 1;
    return found;
  }
  // For virtual memory the range is the reservation, mapped or not.
  const auto reservation = entry_around(state().reservations, address, std::identity());
  if (reservation != state().reservations.end()) {
    std::tie(found.start, found.size) = *reservation;
  }
  const Region* region = region_at(address);
  if (region == nullptr) {
    return found;
  }
  found.context = region->context;
  found.memory_type = CU_MEMORYTYPE_DEVICE;
  found.sync_memops = region->sync_memops ? 1 : 0;
  found.id = region->id;
  found.managed = region->kind == Kind::managed ? 1 : 0;
  found.device = region->storage->device();
  found.legacy_capable = region->kind == Kind::plain && state().reports_legacy_ipc ? 1 : 0;
  found.mapped = 1;
  found.pool = region->kind == Kind::stream_ordered ? &state() : nullptr;
  if (region->kind == Kind::virtual_mapping) {
    found.handle_types = state().physicals.at(region->handle).handle_types;
  } else {
    found.start = region->base;
    found.size = region->size;
  }
  return found;
}

CUresult read_attribute(const Attributes& from, CUpointer_attribute attribute, void* to) {
  const auto give = [to](auto value) {
    std::memcpy(to, &value, sizeof(decltype(value)));
    return CUDA_SUCCESS;
  };
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT: return give(static_cast<void*>(from.context));
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE: return give(from.memory_type);
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS: return give(from.sync_memops);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID: return give(from.id);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED: return give(from.managed);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: return give(from.device);
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE: return give(from.legacy_capable);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: return give(from.start);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE: return give(from.size);
    case CU_POINTER_ATTRIBUTE_MAPPED: return give(from.mapped);
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES: return give(from.handle_types);
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE: return give(from.pool);
    default: return CUDA_ERROR_INVALID_VALUE;
  }
}

}  // namespace

CUdeviceptr reserve_addresses(std::size_t size, std::size_t alignment) {
  const auto aligned = [&](CUdeviceptr at) { return (at + alignment - 1) / alignment * alignment; };
  CUdeviceptr candidate = aligned(arena());
  for (const auto& [base, taken] : state().reservations) {
    if (candidate + size <= base) {
      break;
    }
    candidate = aligned(base + taken);
  }
  if (!is_device_address(candidate + size - 1)) {
    stop("it has run out of device addresses");
  }
  state().reservations[candidate] = size;
  return candidate;
}

bool is_device_address(CUdeviceptr address) { return address - arena() < arena_bytes; }

Region& add_region(Kind kind, CUdeviceptr base, std::shared_ptr<Storage> storage) {
  const bool has_context = kind != Kind::virtual_mapping && kind != Kind::stream_ordered;
  Region& region = state().regions[base];
  region.kind = kind;
  region.base = base;
  region.size = storage->size();
  region.storage = std::move(storage);
  region.context = has_context ? current_context() : nullptr;
  region.id = ++state().last_id;
  return region;
}

void remove_region(CUdeviceptr base) {
  state().regions.erase(base);
  state().reservations.erase(base);
}

Region* region_at(CUdeviceptr address) {
  const auto entry = entry_around(state().regions, address, std::mem_fn(&Region::size));
  return entry == state().regions.end() ? nullptr : &entry->second;
}

}  // namespace cuda_double

using namespace cuda_double;

CUresult cuMemAlloc(CUdeviceptr* address, size_t size) {
  return call(__func__, Needs::context, [&] { return allocate(Kind::plain, address, size); });
}

CUresult cuMemAllocManaged(CUdeviceptr* address, size_t size, unsigned /*flags*/) {
  return call(__func__, Needs::context, [&] { return allocate(Kind::managed, address, size); });
}

CUresult cuMemAllocAsync(CUdeviceptr* address, size_t size, CUstream /*stream*/) {
  return call(__func__, Needs::context,
              [&] { return allocate(Kind::stream_ordered, address, size); });
}

// Importers keep the memory allocated, as users of real drivers have found.
CUresult cuMemFree(CUdeviceptr address) {
  return call(__func__, Needs::context, [&] {
    const Region* region = region_at(address);
    if (region == nullptr || region->base != address || region->kind == Kind::ipc_import ||
        region->kind == Kind::virtual_mapping) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    remove_region(address);
    return CUDA_SUCCESS;
  });
}

CUresult cuMemGetInfo(size_t* available, size_t* total) {
  return call(__func__, Needs::context, [&] {
    *total = device_bytes;
    *available = device_bytes - bytes_in_use(current_context()->device);
    return CUDA_SUCCESS;
  });
}

CUresult cuMemGetAddressRange(CUdeviceptr* base, size_t* size, CUdeviceptr address) {
  return call(__func__, Needs::context, [&] {
    const Region* region = region_at(address);
    if (region == nullptr) {
      return CUDA_ERROR_NOT_FOUND;
    }
    // As UCX's users have found, only a context of the memory's own GPU knows it.
    const int home =
        region->context != nullptr ? region->context->device : region->storage->device();
    if (home != current_context()->device) {
      return CUDA_ERROR_NOT_FOUND;
    }
    *base = region->base;
    *size = region->size;
    return CUDA_SUCCESS;
  });
}

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  return call(__func__, Needs::init, [&] {
    const Attributes found = attributes_at(address);
    return found.mapped == 0 ? CUDA_ERROR_INVALID_VALUE : read_attribute(found, attribute, value);
  });
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** values,
                                CUdeviceptr address) {
  return call(__func__, Needs::init, [&] {
    const Attributes found = attributes_at(address);
    CUresult result = CUDA_SUCCESS;
    for (unsigned i = 0; i < count && result == CUDA_SUCCESS; ++i) {
      result = read_attribute(found, attributes[i], values[i]);
    }
    return result;
  });
}

CUresult cuPointerSetAttribute(const void* value, CUpointer_attribute attribute,
                               CUdeviceptr address) {
  return call(__func__, Needs::context, [&] {
    Region* region = region_at(address);
    if (region == nullptr || region->kind == Kind::stream_ordered ||
        attribute != CU_POINTER_ATTRIBUTE_SYNC_MEMOPS) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    if (region->kind == Kind::virtual_mapping) {
      return CUDA_ERROR_NOT_SUPPORTED;
    }
    region->sync_memops = *static_cast<const unsigned*>(value) != 0;
    return CUDA_SUCCESS;
  });
}

// The descriptor keeps the memory alive as a dma-buf does, but no device would accept it.
CUresult cuMemGetHandleForAddressRange(void* handle, CUdeviceptr address, size_t size,
                                       CUmemRangeHandleType type, unsigned long long flags) {
  return call(__func__, Needs::context, [&] {
    const auto page = static_cast<std::size_t>(getpagesize());
    const auto first = state().regions.lower_bound(address);
    const Region* region = region_at(address);
    if (region == nullptr && first != state().regions.end() && first->first < address + page) {
      region = &first->second;
    }
    if (region == nullptr || region->kind == Kind::managed || size == 0 || address % page != 0 ||
        size % page != 0 || type != CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD || flags != 0) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    if (region->storage->device() != 0) {
      return CUDA_ERROR_NOT_SUPPORTED;
    }
    *static_cast<int*>(handle) = dup(region->storage->descriptor());
    return CUDA_SUCCESS;
  });
}

CUresult cuMemHostRegister(void* host, size_t size, unsigned flags) {
  return call(__func__, Needs::context, [&] {
    const auto address = reinterpret_cast<CUdeviceptr>(host);
    if (host == nullptr || size == 0 || flags > 15 || is_device_address(address)) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    if ((flags & CU_MEMHOSTREGISTER_READ_ONLY) != 0 && current_context()->device != 0) {
      return CUDA_ERROR_NOT_SUPPORTED;
    }
    for (const auto& [base, range] : state().host_ranges) {
      if (base < address + size && address < base + range.size) {
        return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
      }
    }
    state().host_ranges[address] = {size, current_context()};
    return CUDA_SUCCESS;
  });
}

CUresult cuMemHostUnregister(void* host) {
  return call(__func__, Needs::context, [&] {
    const auto address = reinterpret_cast<CUdeviceptr>(host);
    if (state().host_ranges.erase(address) == 1) {
      return CUDA_SUCCESS;
    }
    return attributes_at(address).memory_type == CU_MEMORYTYPE_HOST
               ? CUDA_ERROR_INVALID_VALUE
               : CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
  });
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr* address, void* host, unsigned flags) {
  return call(__func__, Needs::context, [&] {
    *address = reinterpret_cast<CUdeviceptr>(host);
    const bool registered = attributes_at(*address).memory_type == CU_MEMORYTYPE_HOST;
    return registered && flags == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
  });
}
