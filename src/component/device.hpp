// What the rest of the library knows about GPUs. No vendor's types appear here.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include <pinyard/buffer.hpp>
#include <pinyard/result.hpp>

#include "base/range.hpp"
#include "component/component.hpp"
#include "os/descriptor.hpp"

namespace pinyard::component {

// The whole allocation around a buffer. With virtual memory management it is all the mapped pieces
// that the buffer touches. It need not start or end on a page: small allocations share pages.
struct DeviceAllocation {
  Memory memory = Memory::cuda;
  int device = 0;
  Range range;
  std::uint64_t id = 0;  // never 0, and new when the address is used for other memory
};

struct DmaBuf {
  os::Descriptor descriptor;
  std::size_t offset = 0;  // of the buffer's first byte
};

// Every call may come from any thread, and leaves the thread's current context as it was. Those
// that are not noexcept may throw std::bad_alloc.
class DeviceDriver : public Component {
 public:
  static constexpr Kind component_kind = Kind::device;

  virtual bool serves(Memory memory) const noexcept = 0;

  // Empty for host memory. It needs no open(), and does not start the vendor's driver.
  virtual Result<std::optional<Buffer>> classify(Range range) = 0;

  // invalid: the buffer is not, or no longer, inside memory of this driver. Cheap enough for each
  // cache hit: one query for an ordinary allocation.
  virtual Result<DeviceAllocation> allocation_around(Buffer buffer) = 0;

  // Call before pinning: the driver's blocking copies then end before they return, so that another
  // device never reads ahead of them.
  virtual Result<void> prepare_for_dma(const DeviceAllocation& allocation) = 0;

  // unsupported: this device or memory has no dma-buf; register the address instead.
  virtual Result<DmaBuf> dma_buf(Buffer buffer) = 0;

  // At least 256-byte aligned. exhausted: the device is full, and the message says how full.
  virtual Result<Buffer> allocate(Memory memory, int device, std::size_t size) = 0;
  // Does nothing in a forked child, or once the driver has dropped the memory itself.
  virtual void free(Buffer allocation) noexcept = 0;

  // The sizes are equal and not 0, the ranges are apart, and each side is host memory or this
  // driver's. The bytes have arrived when it returns.
  virtual Result<void> copy(Buffer to, Buffer from) = 0;

 protected:
  explicit DeviceDriver(const Description& description) noexcept
      : Component{component_kind, description} {}
};

constexpr bool is_device(Memory memory) noexcept {
  return memory != Memory::host && memory != Memory::mmio;
}

// The driver, opened, for a kind of device memory; it is never destroyed. Takes no lock once it has
// succeeded. unsupported says why there is none.
Result<DeviceDriver*> driver_for(Memory memory);

}  // namespace pinyard::component
