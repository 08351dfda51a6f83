// cuIpc*MemHandle of the double.
#include <cstring>

#include "state.hpp"

namespace cuda_double {
namespace {

struct MemoryHandle {
  FileName file;
  std::uint64_t process;
  CUdeviceptr base;
  std::size_t size;
  unsigned long long id;
};
static_assert(sizeof(MemoryHandle) <= CU_IPC_HANDLE_SIZE);

// What an import that this process has already means for opening `wanted`. NOT_FOUND: nothing.
CUresult meet(Region& held, const MemoryHandle& wanted, CUdeviceptr* address) {
  if (held.kind != Kind::ipc_import || held.exporter.process != wanted.process ||
      held.context->device != current_context()->device) {
    return CUDA_ERROR_NOT_FOUND;
  }
  if (held.context != current_context()) {
    return CUDA_ERROR_INVALID_CONTEXT;
  }
  if (held.storage->name() == wanted.file) {
    ++held.exporter.opens;
    *address = held.base;
    return CUDA_SUCCESS;
  }
  const bool overlaps = held.exporter.base < wanted.base + wanted.size &&
                        wanted.base < held.exporter.base + held.size;
  return overlaps ? CUDA_ERROR_ALREADY_MAPPED : CUDA_ERROR_NOT_FOUND;
}

CUresult open_memory(const MemoryHandle& wanted, CUdeviceptr* address) {
  if (wanted.process == state().process) {
    return CUDA_ERROR_INVALID_CONTEXT;
  }
  for (auto& [base, held] : state().regions) {
    if (const CUresult met = meet(held, wanted, address); met != CUDA_ERROR_NOT_FOUND) {
      return met;
    }
  }
  auto storage = wanted.file[0] == 'm' ? open_by_name(wanted.file) : nullptr;
  if (storage == nullptr) {
    return CUDA_ERROR_INVALID_HANDLE;
  }
  if (!can_reach(current_context()->device, storage->device())) {
    return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
  }
  *address = reserve_addresses(storage->size(), granularity);
  add_region(Kind::ipc_import, *address, std::move(storage)).exporter = {wanted.process,
                                                                         wanted.base, 1};
  return CUDA_SUCCESS;
}

}  // namespace
}  // namespace cuda_double

using namespace cuda_double;

// An interior pointer gives the handle of the whole allocation.
CUresult cuIpcGetMemHandle(CUipcMemHandle* handle, CUdeviceptr address) {
  return call(__func__, Needs::context, [&] {
    const Region* region = region_at(address);
    if (region == nullptr || region->kind != Kind::plain) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    const MemoryHandle made = {region->storage->name(), state().process, region->base, region->size,
                               region->id};
    *handle = {};
    std::memcpy(handle->reserved, &made, sizeof made);
    return CUDA_SUCCESS;
  });
}

CUresult cuIpcOpenMemHandle(CUdeviceptr* address, CUipcMemHandle handle, unsigned flags) {
  return call(__func__, Needs::context, [&] {
    MemoryHandle wanted = {};
    std::memcpy(&wanted, handle.reserved, sizeof wanted);
    wanted.file.back() = '\0';
    return flags == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS ? open_memory(wanted, address)
                                                       : CUDA_ERROR_INVALID_VALUE;
  });
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address) {
  return call(__func__, Needs::context, [&] {
    Region* region = region_at(address);
    if (region == nullptr || region->kind != Kind::ipc_import || region->base != address) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    if (region->context != current_context()) {
      return CUDA_ERROR_INVALID_CONTEXT;
    }
    if (--region->exporter.opens == 0) {
      remove_region(address);
    }
    return CUDA_SUCCESS;
  });
}
