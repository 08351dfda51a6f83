// CUDA as a device driver: what the cache, the pools and copy() use.
#include <fcntl.h>

#include <map>

#include "backends/cuda/allocation.hpp"
#include "backends/cuda/components.hpp"
#include "backends/cuda/context.hpp"
#include "backends/cuda/copy.hpp"
#include "backends/cuda/exported.hpp"
#include "base/lifetime.hpp"
#include "cache/handlers.hpp"
#include "os/mapping.hpp"

namespace pinyard::cuda {
namespace {

Error allocation_failure(CUresult code, int gpu, std::size_t size) noexcept {
  std::size_t available = 0;
  std::size_t total = 0;
  if (code != CUDA_ERROR_OUT_OF_MEMORY || cu().cuMemGetInfo(&available, &total) != CUDA_SUCCESS) {
    return driver_failure(code, "cannot allocate ", Size{size}, " on GPU ", gpu);
  }
  return driver_failure(code, "cannot allocate ", Size{size}, " on GPU ", gpu, ", which has ",
                        Size{available}, " of ", Size{total}, " free");
}

bool offers_dma_buf(int gpu) noexcept {
  int supported = 0;
  return gpu >= 0 && gpu < std::ssize(gpus()) &&
         cu().cuDeviceGetAttribute(&supported, CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED,
                                   gpus()[gpu].handle) == CUDA_SUCCESS &&
         supported != 0;
}

class CudaDriver final : public component::DeviceDriver {
 public:
  CudaDriver() noexcept : DeviceDriver{description} {}

  Result<void> query() override { return load_driver(); }
  bool serves(Memory memory) const noexcept override { return is_cuda(memory); }

  Result<std::optional<Buffer>> classify(Range range) override {
    const std::optional<Buffer> host;
    if (!load_driver() && cu().cuPointerGetAttributes.pointer == nullptr) return host;
    auto first = query_pointer(range.begin);
    PINYARD_TRY(first);
    if (first->origin == Origin::host) return host;
    PINYARD_TRY(check_within(*first, range));
    return std::optional{Buffer{first->memory(), range.begin, range.size(), first->gpu}};
  }

  Result<component::DeviceAllocation> allocation_around(Buffer buffer) override {
    auto found = cuda::allocation_around(Range::of(buffer));
    PINYARD_TRY(found);
    return component::DeviceAllocation{found->first.memory(), found->first.gpu, found->range,
                                       found->id};
  }

  Result<void> prepare_for_dma(const component::DeviceAllocation& allocation) override {
    const auto pointer = device_pointer(allocation.range);
    PINYARD_TRY(pointer);
    if (pointer->context == nullptr) {
      // Only a context's own memory has the attribute. Any context may copy into this; the
      // runtime's and the caller's are those that can be known.
      if (current_gpu()) PINYARD_TRY(make_copies_synchronous());
      const auto scope = ContextScope::enter_primary(pointer->gpu);
      PINYARD_TRY(scope);
      return make_copies_synchronous();
    }
    const auto scope = ContextScope::enter(pointer->context);
    PINYARD_TRY(scope);
    const unsigned on = 1;
    const CUresult code =
        cu().cuPointerSetAttribute(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, allocation.range.begin);
    if (code == CUDA_SUCCESS) return {};
    if (code == CUDA_ERROR_NOT_SUPPORTED) return make_copies_synchronous();
    return driver_failure(code, "cuPointerSetAttribute");
  }

  Result<component::DmaBuf> dma_buf(Buffer buffer) override {
    auto pointer = device_pointer(Range::of(buffer));
    PINYARD_TRY(pointer);
    if (pointer->origin == Origin::managed || !offers_dma_buf(pointer->gpu)) {
      return fail(Errc::unsupported, "GPU ", pointer->gpu, " has no dma-buf for this memory");
    }
    auto scope = pointer->context != nullptr ? ContextScope::enter(pointer->context)
                                             : ContextScope::enter_primary(pointer->gpu);
    PINYARD_TRY(scope);
    const Range pages = Range::of(buffer).rounded_out(os::page_size());
    const os::StandardFdsReserved reserved;
    int descriptor = -1;
    const CUresult code = cu().cuMemGetHandleForAddressRange(
        &descriptor, pages.begin, pages.size(), CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0);
    if (code != CUDA_SUCCESS) {
      // The buffer is valid, so whatever the code, its address may still be registered.
      const Error cause = driver_failure(code, "cuMemGetHandleForAddressRange");
      return Error{Errc::unsupported, cause.message(), cause.native()};
    }
    ::fcntl(descriptor, F_SETFD, FD_CLOEXEC);
    return component::DmaBuf{os::Descriptor{descriptor}, buffer.address() - pages.begin};
  }

  Result<Buffer> allocate(Memory memory, int gpu, std::size_t size) override {
    auto scope = ContextScope::enter_primary(gpu);
    PINYARD_TRY(scope);
    CUdeviceptr address = 0;
    const CUresult code = memory == Memory::cuda_managed
                              ? cu().cuMemAllocManaged(&address, size, CU_MEM_ATTACH_GLOBAL)
                              : cu().cuMemAlloc(&address, size);
    if (code != CUDA_SUCCESS) return allocation_failure(code, gpu, size);
    AtScopeEnd undo{[&] { cu().cuMemFree(address); }};
    const std::uint64_t id = buffer_id(address);
    Allocated& allocated = *allocated_;
    const Lock lock{allocated.mutex};
    allocated.ids.emplace(address, id);
    undo.dismiss();
    return Buffer{memory, address, size, gpu};
  }

  void free(Buffer allocation) noexcept override {
    if (cache::is_exiting()) return;
    const auto id = take_id(allocation.address());
    const auto pointer = id ? query_pointer(allocation.address()) : Pointer{};
    // After a reset of the device the address may be the application's own.
    if (!pointer || pointer->origin == Origin::host || pointer->id != id) return;
    Exported::announce_freed(allocation.address());
    const OutsideCapture outside;
    if (const auto scope = ContextScope::enter(pointer->context)) {
      cu().cuMemFree(allocation.address());
    }
  }

  Result<void> copy(Buffer to, Buffer from) override { return copy_bytes(to, from); }

 private:
  struct Allocated {
    Mutex mutex;
    // An address comes twice if the device was reset in between.
    std::multimap<std::uintptr_t, std::uint64_t> ids PINYARD_GUARDED_BY(mutex);
  };

  Result<void> open() override { return start_driver(); }

  // The oldest, so that memory is freed only by the last that may be using its address.
  std::optional<std::uint64_t> take_id(std::uintptr_t address) noexcept {
    Allocated* allocated = allocated_.existing();
    if (allocated == nullptr) return std::nullopt;
    const Lock lock{allocated->mutex};
    const auto entry = allocated->ids.lower_bound(address);
    if (entry == allocated->ids.end() || entry->first != address) return std::nullopt;
    return allocated->ids.extract(entry).mapped();
  }

  os::PerProcess<Allocated> allocated_;
};

}  // namespace

component::DeviceDriver& device_driver() { return immortal<CudaDriver>(); }

}  // namespace pinyard::cuda
