// A registrar that page-locks host memory for GPUs (cuMemHostRegister). Link with libcuda.
#pragma once

#include <cuda.h>

#include <array>
#include <cstdint>
#include <cstdio>
#include <utility>

#include <pinyard/registrar.hpp>

namespace pinyard {

struct CudaHostOptions {
  int device = 0;  // whose primary context registers; every context can use the result
  // Keeps pool memory registered after release, and any memory under Watch::manual. The driver
  // refuses to register a byte twice, so an idle entry makes the application's own
  // cuMemHostRegister of those bytes fail until Cache::evict() or invalidate().
  bool keep_idle = false;
};

// Registers exactly the bytes asked for. A range is busy if the application has registered it, or
// if it overlaps a held one that cannot serve it: in part, with fewer rights, or in memory that the
// cache cannot watch (static data, shared mappings). The caller's current context is left alone.
class CudaHostRegistrar {
 public:
  struct Key {
    void* host = nullptr;
    CUdeviceptr device_pointer = 0;     // of `host`, for kernels
    unsigned long long context_id = 0;  // a reset of the device ends the registration
  };

  // Starts the driver. unsupported: there is no such GPU.
  static Result<CudaHostRegistrar> create(const CudaHostOptions& options = {}) noexcept {
    CudaHostRegistrar made{options.keep_idle};
    CUresult code = cuInit(0);
    if (code == CUDA_SUCCESS) code = cuDeviceGet(&made.device_, options.device);
    if (code == CUDA_SUCCESS) code = cuDevicePrimaryCtxRetain(&made.context_, made.device_);
    if (code == CUDA_SUCCESS) return made;
    std::array<char, 32> what{};
    std::snprintf(what.data(), what.size(), "cannot use GPU %d", options.device);
    return failure(Errc::unsupported, what.data(), code);
  }

  CudaHostRegistrar(CudaHostRegistrar&& other) noexcept
      : device_{other.device_},
        context_{std::exchange(other.context_, nullptr)},
        keep_idle_{other.keep_idle_} {}
  ~CudaHostRegistrar() {
    if (context_ != nullptr) cuDevicePrimaryCtxRelease(device_);
  }

  Result<Key> pin(const PinRequest& request) const {
    const Memory memory = request.range.memory();
    if (memory != Memory::host && memory != Memory::mmio) {
      return Error::literal(Errc::invalid, "the cuda_host registrar is for host and mmio memory");
    }
    Key key{reinterpret_cast<void*>(request.range.address())};
    CUresult code = revive_context();
    if (code == CUDA_SUCCESS) code = cuCtxGetId(context_, &key.context_id);
    if (code == CUDA_SUCCESS) code = in_context([&] { return register_range(request, key); });
    if (code == CUDA_SUCCESS) return key;
    if (code != CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED) {
      return failure(errc_of(code), "cuMemHostRegister", code);
    }
    return failure(Errc::busy, "the range overlaps one that is registered with CUDA already", code);
  }

  // Quiet if the driver has shut down or the context is gone: so has the registration, and one at
  // that address now is the application's.
  void unpin(const Key& key) const noexcept {
    unsigned long long id = 0;
    if (cuCtxGetId(context_, &id) != CUDA_SUCCESS || id != key.context_id) return;
    // It runs at times that the application does not choose, so perhaps while that captures a
    // graph.
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    cuThreadExchangeStreamCaptureMode(&mode);
    in_context([&] { return cuMemHostUnregister(key.host); });
    cuThreadExchangeStreamCaptureMode(&mode);
  }

  RegistrarLimits limits() const noexcept {
    return {.exclusive = true, .keep_idle = keep_idle_, .local_only = true};
  }

 private:
  explicit CudaHostRegistrar(bool keep_idle) noexcept : keep_idle_{keep_idle} {}

  // After a reset the primary context is inactive until somebody retains it again.
  CUresult revive_context() const noexcept {
    CUcontext same = nullptr;
    const CUresult code = cuDevicePrimaryCtxRetain(&same, device_);
    return code == CUDA_SUCCESS ? cuDevicePrimaryCtxRelease(device_) : code;
  }

  template <class Call>
  CUresult in_context(Call call) const noexcept {
    if (const CUresult code = cuCtxPushCurrent(context_); code != CUDA_SUCCESS) return code;
    const CUresult code = call();
    CUcontext left = nullptr;
    cuCtxPopCurrent(&left);
    return code;
  }

  static CUresult register_range(const PinRequest& request, Key& key) noexcept {
    unsigned flags = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP;
    if (request.range.memory() == Memory::mmio) flags |= CU_MEMHOSTREGISTER_IOMEMORY;
    CUresult code = cuMemHostRegister(key.host, request.range.size(), flags);
    // Read-only pages need a flag that not every GPU has.
    if (errc_of(code) == Errc::invalid && allows(Access::remote_read, request.access)) {
      flags |= CU_MEMHOSTREGISTER_READ_ONLY;
      code = cuMemHostRegister(key.host, request.range.size(), flags);
    }
    if (code != CUDA_SUCCESS) return code;
    code = cuMemHostGetDevicePointer(&key.device_pointer, key.host, 0);
    if (code != CUDA_SUCCESS) cuMemHostUnregister(key.host);
    return code;
  }

  static Errc errc_of(CUresult code) noexcept {
    switch (code) {
      case CUDA_ERROR_INVALID_VALUE:
      case CUDA_ERROR_OPERATING_SYSTEM: return Errc::invalid;
      case CUDA_ERROR_OUT_OF_MEMORY: return Errc::exhausted;
      case CUDA_ERROR_NOT_SUPPORTED: return Errc::unsupported;
      case CUDA_ERROR_NOT_PERMITTED: return Errc::denied;
      default: return Errc::system;
    }
  }

  static Error failure(Errc errc, const char* what, CUresult code) noexcept {
    const char* name = nullptr;
    if (cuGetErrorName(code, &name) != CUDA_SUCCESS) name = "an unknown CUDA error";
    std::array<char, 192> text{};
    std::snprintf(text.data(), text.size(), "%s: %s", what, name);
    return Error{errc, text.data(), static_cast<int>(code)};
  }

  CUdevice device_ = 0;
  CUcontext context_ = nullptr;
  bool keep_idle_;
};

}  // namespace pinyard
