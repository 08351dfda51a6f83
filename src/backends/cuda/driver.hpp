// The CUDA driver's library, opened at run time.
#pragma once

#include <cuda.h>

#include <pinyard/result.hpp>

#include "base/failure.hpp"

// cuda.h turns each of these names into its versioned symbol, here and wherever it is called. The
// unversioned symbols still exist, but take other arguments.
#define PINYARD_CUDA_FUNCTIONS(X)      \
  X(cuPointerGetAttributes)            \
  X(cuGetErrorName)                    \
  X(cuDriverGetVersion)                \
  X(cuInit)                            \
  X(cuDeviceGet)                       \
  X(cuDeviceGetAttribute)              \
  X(cuDeviceGetCount)                  \
  X(cuDeviceGetUuid)                   \
  X(cuDeviceTotalMem)                  \
  X(cuDevicePrimaryCtxRetain)          \
  X(cuDevicePrimaryCtxRelease)         \
  X(cuCtxGetCurrent)                   \
  X(cuCtxGetDevice)                    \
  X(cuCtxGetFlags)                     \
  X(cuCtxGetId)                        \
  X(cuCtxPushCurrent)                  \
  X(cuCtxPopCurrent)                   \
  X(cuPointerSetAttribute)             \
  X(cuMemAlloc)                        \
  X(cuMemAllocManaged)                 \
  X(cuMemFree)                         \
  X(cuMemGetInfo)                      \
  X(cuMemGetAddressRange)              \
  X(cuMemGetHandleForAddressRange)     \
  X(cuMemHostRegister)                 \
  X(cuMemHostUnregister)               \
  X(cuMemHostGetDevicePointer)         \
  X(cuMemcpyAsync)                     \
  X(cuStreamGetCtx)                    \
  X(cuStreamSynchronize)               \
  X(cuStreamWaitEvent)                 \
  X(cuThreadExchangeStreamCaptureMode) \
  X(cuEventCreate)                     \
  X(cuEventDestroy)                    \
  X(cuEventQuery)                      \
  X(cuEventRecord)                     \
  X(cuIpcGetEventHandle)               \
  X(cuIpcOpenEventHandle)              \
  X(cuIpcGetMemHandle)                 \
  X(cuIpcOpenMemHandle)                \
  X(cuIpcCloseMemHandle)               \
  X(cuMemRetainAllocationHandle)       \
  X(cuMemRelease)                      \
  X(cuMemExportToShareableHandle)      \
  X(cuMemImportFromShareableHandle)    \
  X(cuMemAddressReserve)               \
  X(cuMemAddressFree)                  \
  X(cuMemMap)                          \
  X(cuMemUnmap)                        \
  X(cuMemGetAccess)                    \
  X(cuMemSetAccess)

// Calls the driver, and returns an Error that names the call if it fails.
#define PINYARD_CUDA_TRY(function, ...)                                             \
  do {                                                                              \
    if (const CUresult code_ = cu().function(__VA_ARGS__); code_ != CUDA_SUCCESS) { \
      return driver_failure(code_, #function);                                      \
    }                                                                               \
  } while (false)

namespace pinyard::cuda {

// A function of the driver, which may reach a cancellation point.
template <class Function>
struct DriverCall;
template <class... Parameters>
struct DriverCall<CUresult (*)(Parameters...)> {
  CUresult operator()(Parameters... arguments) const noexcept {
    const CancelDeferred deferred;
    return pointer(arguments...);
  }
  CUresult (*pointer)(Parameters...) = nullptr;
};

struct Driver {
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a member's name
#define PINYARD_CUDA_MEMBER(function) DriverCall<decltype(&::function)> function;
  PINYARD_CUDA_FUNCTIONS(PINYARD_CUDA_MEMBER)
#undef PINYARD_CUDA_MEMBER
  DriverCall<CUresult (*)(unsigned)> cuCtxSetFlags;  // null before CUDA 12.1
};

// Opens the library, once, without starting the driver. unsupported says why that failed; a driver
// that is too old then still has cuPointerGetAttributes. May throw std::bad_alloc.
const Result<void>& load_driver();

// Only after load_driver().
const Driver& cu() noexcept;

[[gnu::cold]] Error make_driver_error(CUresult code, std::initializer_list<Part> parts) noexcept;

// "PARTS: CUDA_ERROR_NAME (code)", under the Errc that fits it.
template <class... Parts>
Error driver_failure(CUresult code, const Parts&... parts) noexcept {
  return make_driver_error(code, {Part{parts}...});
}

}  // namespace pinyard::cuda
