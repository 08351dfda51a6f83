// Devices and contexts of the double.
#include <cstdio>
#include <cstring>

#include "state.hpp"

namespace cuda_double {
namespace {

// Trivially destructible, so that calls from other destructors at exit still work.
struct ContextStack {
  std::array<CUcontext, 16> entries;
  std::size_t depth;
};
thread_local ContextStack context_stack;

CUresult push_context(CUcontext context) {
  if (context == nullptr) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  context_stack.entries.at(context_stack.depth++) = context;
  return CUDA_SUCCESS;
}

void destroy_context(CUcontext context) {
  std::vector<CUdeviceptr> owned;
  for (const auto& [base, region] : state().regions) {
    if (region.context == context) {
      owned.push_back(base);
    }
  }
  for (const CUdeviceptr base : owned) {
    remove_region(base);
  }
  std::erase_if(state().streams, [&](auto& entry) { return entry.second->context == context; });
  std::erase_if(state().events, [&](auto& entry) { return entry.second->context == context; });
  std::erase_if(state().host_ranges, [&](auto& entry) { return entry.second.context == context; });
  context->id = 0;
  context->legacy_stream = nullptr;
  context->thread_streams.clear();
}

CUresult on_device(const char* function, CUdevice device,
                   const std::function<CUresult(CUctx_st& primary)>& body) {
  return call(function, Needs::init, [&] {
    return is_device(device) ? body(state().primaries.at(static_cast<std::size_t>(device)))
                             : CUDA_ERROR_INVALID_DEVICE;
  });
}

}  // namespace

CUcontext current_context() {
  return context_stack.depth == 0 ? nullptr : context_stack.entries.at(context_stack.depth - 1);
}

}  // namespace cuda_double

using namespace cuda_double;

CUresult cuDeviceGetCount(int* count) {
  return call(__func__, Needs::init, [&] {
    *count = device_count;
    return CUDA_SUCCESS;
  });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return on_device(__func__, ordinal, [&](CUctx_st&) {
    *device = ordinal;
    return CUDA_SUCCESS;
  });
}

CUresult cuDeviceGetName(char* name, int size, CUdevice device) {
  return on_device(__func__, device, [&](CUctx_st&) {
    static_cast<void>(std::snprintf(name, static_cast<std::size_t>(size), "a double, not a GPU"));
    return CUDA_SUCCESS;
  });
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) {
  return on_device(__func__, device, [&](CUctx_st&) {
    *bytes = device_bytes;
    return CUDA_SUCCESS;
  });
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  return on_device(__func__, device, [&](CUctx_st&) {
    std::memset(uuid->bytes, 'A' + device, sizeof uuid->bytes);
    return CUDA_SUCCESS;
  });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return on_device(__func__, device, [&](CUctx_st&) {
    switch (attribute) {
      case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
      case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
      case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED:
      case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED: *value = 1; return CUDA_SUCCESS;
      // The second device is the plainer one, so that both answers can be tested.
      case CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED:
      case CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED:
        *value = device == 0 ? 1 : 0;
        return CUDA_SUCCESS;
      default: return CUDA_ERROR_INVALID_VALUE;
    }
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return on_device(__func__, device, [&](CUctx_st& primary) {
    primary.device = device;
    primary.primary = true;
    primary.id = primary.id == 0 ? ++state().last_id : primary.id;
    ++primary.retained;
    *context = &primary;
    return CUDA_SUCCESS;
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  return on_device(__func__, device, [](CUctx_st& primary) {
    if (primary.retained == 0) {
      return CUDA_ERROR_INVALID_CONTEXT;
    }
    if (--primary.retained == 0) {
      destroy_context(&primary);
    }
    return CUDA_SUCCESS;
  });
}

CUresult cuDevicePrimaryCtxReset(CUdevice device) {
  return on_device(__func__, device, [](CUctx_st& primary) {
    destroy_context(&primary);
    return CUDA_SUCCESS;
  });
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  return on_device(__func__, device, [&](CUctx_st& primary) {
    *flags = 0;
    *active = primary.id == 0 ? 0 : 1;
    return CUDA_SUCCESS;
  });
}

#if CUDA_VERSION >= 13000
CUresult cuCtxCreate(CUcontext* context, CUctxCreateParams* /*parameters*/, unsigned /*flags*/,
                     CUdevice device) {
#else
CUresult cuCtxCreate(CUcontext* context, unsigned /*flags*/, CUdevice device) {
#endif
  return on_device(__func__, device, [&](CUctx_st&) {
    *context = state().created_contexts.emplace_back(std::make_unique<CUctx_st>()).get();
    (*context)->device = device;
    (*context)->id = ++state().last_id;
    return push_context(*context);
  });
}

CUresult cuCtxDestroy(CUcontext context) {
  return call(__func__, Needs::init, [&] {
    if (context == nullptr || context->primary || context->id == 0) {
      return CUDA_ERROR_INVALID_CONTEXT;
    }
    destroy_context(context);
    context_stack.depth -= current_context() == context ? 1U : 0U;
    return CUDA_SUCCESS;
  });
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return call(__func__, Needs::init, [&] { return push_context(context); });
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  return call(__func__, Needs::init, [&] {
    if (current_context() == nullptr) {
      return CUDA_ERROR_INVALID_CONTEXT;
    }
    if (context != nullptr) {
      *context = current_context();
    }
    --context_stack.depth;
    return CUDA_SUCCESS;
  });
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  return call(__func__, Needs::init, [&] {
    *context = current_context();
    return CUDA_SUCCESS;
  });
}

CUresult cuCtxGetDevice(CUdevice* device) {
  return call(__func__, Needs::context, [&] {
    *device = current_context()->device;
    return CUDA_SUCCESS;
  });
}

CUresult cuCtxGetId(CUcontext context, unsigned long long* id) {
  return call(__func__, context == nullptr ? Needs::context : Needs::init, [&] {
    *id = (context == nullptr ? current_context() : context)->id;
    return *id == 0 ? CUDA_ERROR_CONTEXT_IS_DESTROYED : CUDA_SUCCESS;
  });
}

CUresult cuCtxGetFlags(unsigned* flags) {
  return call(__func__, Needs::context, [&] {
    *flags = current_context()->flags;
    return CUDA_SUCCESS;
  });
}

// cuda.h declares it from 12.1 on.
extern "C" CUresult cuCtxSetFlags(unsigned flags) {
  return call(__func__, Needs::context, [&] {
    current_context()->flags = flags;
    return CUDA_SUCCESS;
  });
}
