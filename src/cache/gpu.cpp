#include "cache/gpu.hpp"

#include <pinyard/detail/dma_buf.hpp>

#include "base/failure.hpp"
#include "component/device.hpp"

namespace pinyard::cache {

namespace traits = detail::traits;

Result<void> place_on_gpu(Request& request, const Buffer& buffer) {
  const Result<component::DeviceDriver*> driver = component::driver_for(buffer.memory());
  PINYARD_TRY(driver);
  const Result<component::DeviceAllocation> allocation = (*driver)->allocation_around(buffer);
  PINYARD_TRY(allocation);
  request.allocation = allocation->range;
  request.pages = request.pages.intersection(allocation->range);
  request.stamp = allocation->id;
  const auto device = static_cast<std::uint64_t>(allocation->device & traits::max_device);
  request.kind |= traits::on_gpu | traits::of(allocation->memory) | device << traits::device_shift;
  return {};
}

Result<void> prepare_for_dma(const Request& request) {
  const Memory memory = traits::memory_in(request.kind);
  const Result<component::DeviceDriver*> driver = component::driver_for(memory);
  PINYARD_TRY(driver);
  return (*driver)->prepare_for_dma(
      {memory, traits::device_in(request.kind), request.allocation, request.stamp});
}

bool GpuEntry::was_freed() const noexcept {
  Request now;
  return !guarded([&] { return place_on_gpu(now, range); }) || now.stamp != stamp;
}

}  // namespace pinyard::cache

namespace pinyard::detail {

Result<DmaBuf> export_dma_buf(const Buffer& buffer) noexcept {
  return guarded([&]() -> Result<DmaBuf> {
    const Result<component::DeviceDriver*> driver = component::driver_for(buffer.memory());
    PINYARD_TRY(driver);
    Result<component::DmaBuf> exported = (*driver)->dma_buf(buffer);
    PINYARD_TRY(exported);
    return DmaBuf{exported->descriptor.release(), exported->offset};
  });
}

}  // namespace pinyard::detail
