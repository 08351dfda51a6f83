// What the driver knows about an address.
#pragma once

#include <cstdint>

#include "backends/cuda/driver.hpp"
#include "base/range.hpp"

namespace pinyard::cuda {

enum class Origin : std::uint8_t {
  host,            // or nothing at all
  plain,           // cuMemAlloc, here or in a process whose handle was opened
  managed,         // cuMemAllocManaged
  stream_ordered,  // cuMemAllocAsync
  mapped,          // cuMemMap
};

struct Pointer {
  Origin origin = Origin::host;
  int gpu = 0;
  CUcontext context = nullptr;  // null for virtual and stream-ordered memory
  std::uint64_t id = 0;
  Range reserved;  // the allocation; for virtual memory, the addresses reserved around it
  bool has_descriptor = false;

  Memory memory() const noexcept {
    return origin == Origin::managed ? Memory::cuda_managed : Memory::cuda;
  }
};

// One call of the driver, which need not have started.
Result<Pointer> query_pointer(std::uintptr_t address) noexcept;

// invalid if `range` runs out of the allocation that `first` is in.
Result<void> check_within(const Pointer& first, Range range) noexcept;

// The start of a range that a caller says is GPU memory; invalid if it is not.
Result<Pointer> device_pointer(Range range) noexcept;

// The buffer id at an address now; 0 if there is no GPU memory.
std::uint64_t buffer_id(std::uintptr_t address) noexcept;

// The whole segments that a range touches. A segment is what one call of an allocator or of
// cuMemMap made; only virtual memory has more than one.
struct Allocation {
  Pointer first;
  Range range;
  std::uint64_t id = 0;  // the buffer id, or a digest of several
  bool has_descriptors = false;
};

Result<Allocation> allocation_around(Range range) noexcept;

}  // namespace pinyard::cuda
