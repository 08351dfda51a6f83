#include "backends/cuda/context.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "base/mutex.hpp"
#include "cache/handlers.hpp"
#include "os/fork.hpp"
#include "os/standard_fds.hpp"

namespace pinyard::cuda {
namespace {

struct Machine {
  Mutex starting;
  std::atomic<int> count{0};  // of `gpus`, which never change once it is set
  std::array<Gpu, max_gpus> gpus;
  std::array<std::atomic<bool>, max_gpus> retained{};
};

constinit os::PerProcess<Machine> machine;

Result<void> initialise() noexcept {
  const CUresult code = cu().cuInit(0);
  if (code == CUDA_SUCCESS) return {};
  if (code == CUDA_ERROR_NOT_INITIALIZED) {
    return fail_native(Errc::forked, code,
                       "CUDA cannot be used in a process that was forked after CUDA had started; "
                       "fork before that, or exec");
  }
  const Error cause = driver_failure(code, "the CUDA driver cannot start");
  return Error{Errc::unsupported, cause.message(), cause.native()};
}

Result<void> describe_gpu(int ordinal, Gpu& gpu) noexcept {
  CUuuid uuid = {};
  PINYARD_CUDA_TRY(cuDeviceGet, &gpu.handle, ordinal);
  PINYARD_CUDA_TRY(cuDeviceGetUuid, &uuid, gpu.handle);
  PINYARD_CUDA_TRY(cuDeviceTotalMem, &gpu.bytes, gpu.handle);
  std::memcpy(gpu.uuid.data(), uuid.bytes, gpu.uuid.size());
  return {};
}

[[gnu::cold]] Result<void> find_gpus(Machine& found) {
  if (const auto& loaded = load_driver(); !loaded) return loaded;
  const Lock lock{found.starting};
  if (found.count.load(std::memory_order_relaxed) != 0) return {};
  PINYARD_TRY(initialise());
  cache::renew_handlers(&machine);  // so that exit is noticed before the driver tears itself down
  int count = 0;
  PINYARD_CUDA_TRY(cuDeviceGetCount, &count);
  if (count <= 0) return Error::literal(Errc::unsupported, "the CUDA driver sees no GPU");
  count = std::min(count, max_gpus);
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    PINYARD_TRY(describe_gpu(ordinal, found.gpus[ordinal]));
  }
  found.count.store(count, std::memory_order_release);
  return {};
}

template <class Test>
std::optional<int> first_gpu(Test matches) noexcept {
  const auto all = gpus();
  const auto found = std::find_if(all.begin(), all.end(), matches);
  if (found == all.end()) return std::nullopt;
  return static_cast<int>(found - all.begin());
}

}  // namespace

Result<void> start_driver() {
  // Pairs with the release in find_gpus().
  if (machine->count.load(std::memory_order_acquire) != 0) return {};
  return find_gpus(*machine);
}

std::span<const Gpu> gpus() noexcept {
  const Machine& found = *machine.existing();
  return std::span{found.gpus}.first(found.count.load(std::memory_order_relaxed));
}

std::optional<int> ordinal_of(const Uuid& uuid) noexcept {
  return first_gpu([&](const Gpu& gpu) { return gpu.uuid == uuid; });
}

std::optional<int> current_gpu() noexcept {
  CUdevice handle = 0;
  if (cu().cuCtxGetDevice(&handle) != CUDA_SUCCESS) return std::nullopt;
  return first_gpu([&](const Gpu& gpu) { return gpu.handle == handle; });
}

Result<Context> Context::of(CUcontext handle) noexcept {
  Context context{handle};
  PINYARD_CUDA_TRY(cuCtxGetId, handle, &context.id);
  return context;
}

bool Context::alive() const noexcept {
  unsigned long long now = 0;
  return cu().cuCtxGetId(handle, &now) == CUDA_SUCCESS && now == id;
}

Result<Context> primary_context(int gpu) noexcept {
  if (gpu < 0 || gpu >= std::ssize(gpus())) {
    return fail(Errc::invalid, "there is no GPU ", gpu, ": this process sees ", gpus().size());
  }
  // Retaining each time revives a context that the application has reset. One reference stays.
  std::optional<os::StandardFdsReserved> reserved;  // a new context opens devices
  if (!machine.existing()->retained[gpu].load(std::memory_order_relaxed)) reserved.emplace();
  CUcontext handle = nullptr;
  PINYARD_CUDA_TRY(cuDevicePrimaryCtxRetain, &handle, gpus()[gpu].handle);
  if (machine.existing()->retained[gpu].exchange(true, std::memory_order_relaxed)) {
    cu().cuDevicePrimaryCtxRelease(gpus()[gpu].handle);
  }
  return Context::of(handle);
}

Result<Context> context_of(CUstream stream, int gpu) noexcept {
  CUcontext handle = nullptr;
  const CUresult code = cu().cuStreamGetCtx(stream, &handle);
  if (code == CUDA_SUCCESS) return Context::of(handle);
  const bool is_default =
      stream == nullptr || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
  if (is_default && code == CUDA_ERROR_INVALID_CONTEXT) return primary_context(gpu);
  return driver_failure(code, "the stream is not a usable CUstream");
}

Result<void> finish_default_streams() noexcept {
  PINYARD_CUDA_TRY(cuStreamSynchronize, CU_STREAM_LEGACY);
  PINYARD_CUDA_TRY(cuStreamSynchronize, CU_STREAM_PER_THREAD);
  return {};
}

Result<void> make_copies_synchronous() noexcept {
  constexpr unsigned sync_memops = 0x80;  // CU_CTX_SYNC_MEMOPS, which CUDA 12.0 lacks
  if (cu().cuCtxSetFlags.pointer == nullptr) {
    return Error::literal(Errc::unsupported,
                          "a device could read this memory ahead of cudaMemcpy; registering "
                          "virtual or stream-ordered memory needs the driver of CUDA 12.1");
  }
  unsigned flags = 0;
  PINYARD_CUDA_TRY(cuCtxGetFlags, &flags);
  if ((flags & sync_memops) != 0) return {};
  // The call replaces every flag. CU_CTX_MAP_HOST may be reported, but is deprecated.
  PINYARD_CUDA_TRY(cuCtxSetFlags, (flags & ~unsigned{CU_CTX_MAP_HOST}) | sync_memops);
  return finish_default_streams();  // which the pointer's attribute does, and this flag does not
}

Result<ContextScope> ContextScope::enter(CUcontext context) noexcept {
  CUcontext current = nullptr;
  PINYARD_CUDA_TRY(cuCtxGetCurrent, &current);
  if (current == context) return ContextScope{false};
  PINYARD_CUDA_TRY(cuCtxPushCurrent, context);
  return ContextScope{true};
}

Result<ContextScope> ContextScope::enter_primary(int gpu) noexcept {
  auto context = primary_context(gpu);
  PINYARD_TRY(context);
  return enter(context->handle);
}

Result<ContextScope> ContextScope::enter_any(CUcontext owner, int gpu) noexcept {
  if (current_gpu()) return ContextScope{false};
  return owner != nullptr ? enter(owner) : enter_primary(gpu);
}

ContextScope::~ContextScope() {
  CUcontext left = nullptr;
  if (pushed_) cu().cuCtxPopCurrent(&left);
}

}  // namespace pinyard::cuda
