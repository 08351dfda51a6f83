#include "cuda/gpu.hpp"

#include <cstdlib>
#include <stdexcept>
#include <thread>
#include <vector>

#include "base/format.hpp"
#include "support/pattern.hpp"

namespace pinyard::test {
namespace {

int current_ordinal() {
  CUdevice device = 0;
  CU(cuCtxGetDevice(&device));
  return device;
}

CUmemAllocationProp segment_properties(bool shareable) {
  CUmemAllocationProp properties = {};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties.location.id = current_ordinal();
  properties.requestedHandleTypes =
      shareable ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR : CU_MEM_HANDLE_TYPE_NONE;
  return properties;
}

}  // namespace

void check_driver(CUresult code, const char* call) {
  if (code != CUDA_SUCCESS) throw std::runtime_error{concat(call, " returned ", int{code})};
}

bool on_double() { return cuda_double::calls != nullptr; }

Card::Card() { ::setenv(cuda_double::card_variable, folder_.path().c_str(), 1); }

void GpuTest::SetUp() {
  static bool used = false;
  ASSERT_FALSE(std::exchange(used, true)) << "run one case in a process, as ctest and gpu-check do";
}

int gpu_count() {
  int count = 0;
  CU(cuInit(0));
  CU(cuDeviceGetCount(&count));
  return count;
}

CUcontext use_gpu(int ordinal) {
  CUdevice device = 0;
  CUcontext context = nullptr;
  CU(cuInit(0));
  CU(cuDeviceGet(&device, ordinal));
  CU(cuDevicePrimaryCtxRetain(&context, device));
  CU(cuCtxPushCurrent(context));
  return context;
}

CUcontext create_context() {
  CUcontext context = nullptr;
  CU(cuInit(0));
#if CUDA_VERSION >= 13000
  CU(cuCtxCreate(&context, nullptr, 0, 0));
#else
  CU(cuCtxCreate(&context, 0, 0));
#endif
  return context;
}

CUcontext current_context() {
  CUcontext context = nullptr;
  CU(cuCtxGetCurrent(&context));
  return context;
}

void leave_context() {
  CUcontext left = nullptr;
  CU(cuCtxPopCurrent(&left));
}

std::size_t free_gpu_bytes() {
  std::size_t available = 0;
  std::size_t total = 0;
  CU(cuMemGetInfo(&available, &total));
  return available;
}

Buffer gpu_buffer(CUdeviceptr address, std::size_t size) {
  return {Memory::cuda, address, size, current_ordinal()};
}

Buffer allocate(std::size_t size) {
  CUdeviceptr address = 0;
  CU(cuMemAlloc(&address, size));
  return gpu_buffer(address, size);
}

Buffer allocate_filled(std::size_t size, std::uint64_t seed) {
  const Buffer buffer = allocate(size);
  fill(buffer, seed);
  return buffer;
}

Buffer allocate_managed(std::size_t size) {
  CUdeviceptr address = 0;
  CU(cuMemAllocManaged(&address, size, CU_MEM_ATTACH_GLOBAL));
  return {Memory::cuda_managed, address, size, current_ordinal()};
}

Buffer allocate_stream_ordered(std::size_t size) {
  CUdeviceptr address = 0;
  CU(cuMemAllocAsync(&address, size, nullptr));
  CU(cuStreamSynchronize(nullptr));
  return gpu_buffer(address, size);
}

void release(Buffer allocation) { CU(cuMemFree(allocation.address())); }

std::size_t segment_size() {
  const CUmemAllocationProp properties = segment_properties(true);
  std::size_t size = 0;
  CU(cuMemGetAllocationGranularity(&size, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
  return size;
}

Buffer allocate_virtual(std::size_t count, bool shareable) {
  CUdeviceptr base = 0;
  CU(cuMemAddressReserve(&base, count * segment_size(), 0, 0, 0));
  for (std::size_t i = 0; i < count; ++i) map_segment(base + i * segment_size(), shareable);
  return gpu_buffer(base, count * segment_size());
}

void map_segment(CUdeviceptr address, bool shareable) {
  const CUmemAllocationProp properties = segment_properties(shareable);
  const CUmemAccessDesc rights{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUmemGenericAllocationHandle handle = 0;
  CU(cuMemCreate(&handle, segment_size(), &properties, 0));
  CU(cuMemMap(address, segment_size(), 0, handle, 0));
  CU(cuMemRelease(handle));
  CU(cuMemSetAccess(address, segment_size(), &rights, 1));
}

void unmap_segment(CUdeviceptr address) { CU(cuMemUnmap(address, segment_size())); }

void fill(Buffer gpu, std::uint64_t seed) {
  std::vector<std::byte> bytes(gpu.size());
  fill_pattern(bytes, seed);
  CU(cuMemcpyAsync(gpu.address(), Buffer{bytes}.address(), gpu.size(), nullptr));
  CU(cuStreamSynchronize(nullptr));
}

bool holds(Buffer gpu, std::uint64_t seed, std::size_t offset, CUstream stream) {
  std::vector<std::byte> bytes(gpu.size());
  CU(cuMemcpyAsync(Buffer{bytes}.address(), gpu.address(), gpu.size(), stream));
  CU(cuStreamSynchronize(stream));
  return has_pattern(bytes, seed, offset);
}

CUstream create_stream() {
  CUstream stream = nullptr;
  CU(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  return stream;
}

CUresult capture_beside(const std::function<void()>& work) {
  CUstream stream = create_stream();
  CU(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  std::thread{work}.join();
  CUgraph graph = nullptr;
  return cuStreamEndCapture(stream, &graph);
}

PendingFill::PendingFill(Buffer target, std::uint64_t seed, CUstream stream) : stream_{stream} {
  using Flag = std::shared_ptr<std::atomic<bool>>;
  const Buffer source = allocate_filled(target.size(), seed);
  const CUhostFn wait = [](void* argument) {
    const std::unique_ptr<Flag> released{static_cast<Flag*>(argument)};
    eventually([&] { return (*released)->load(); });
  };
  CU(cuLaunchHostFunc(stream_, wait, new Flag{released_}));
  CU(cuMemcpyAsync(target.address(), source.address(), target.size(), stream_));
}

void PendingFill::finish() const {
  *released_ = true;
  CU(cuStreamSynchronize(stream_));
}

}  // namespace pinyard::test
