// Another process's GPU allocation, mapped into this one.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "backends/cuda/context.hpp"
#include "backends/cuda/payload.hpp"
#include "component/mechanism.hpp"

namespace pinyard::cuda {

// Where an import is to be opened, and with which rights.
struct ImportTarget {
  int gpu = 0;
  bool read_only = false;  // only ImportMethod::descriptors can honour it
};

// It is opened in a GPU's primary context: the driver lets only one context for each GPU open a
// process's handles, and the service thread must be able to close it.
class Import {
 public:
  // busy: an import of memory that the owner had at this address before is still open.
  // unsupported: this GPU cannot reach the owner's.
  static Result<Import> open(const Payload& payload, ImportTarget target, component::Remote& owner,
                             component::ExportId id);

  Import(Import&& other) noexcept
      : context_{other.context_},
        method_{other.method_},
        base_{std::exchange(other.base_, 0)},
        size_{other.size_},
        segments_{std::move(other.segments_)} {}
  ~Import();

  std::uintptr_t base() const noexcept { return base_; }
  ImportMethod method() const noexcept { return method_; }
  const Context& context() const noexcept { return context_; }

 private:
  Import(const Context& context, const Payload& payload) noexcept
      : context_{context}, method_{payload.method}, size_{payload.allocation.size()} {}

  Result<void> open_handle(const CUipcMemHandle& handle) noexcept;
  Result<void> map_segments(ImportTarget target, component::Remote& owner, component::ExportId id);
  Result<void> map_segment(std::uintptr_t address, const component::SharedFile& shared);

  Context context_;
  ImportMethod method_;
  CUdeviceptr base_ = 0;
  std::size_t size_;
  std::vector<Range> segments_;  // those mapped so far, for ImportMethod::descriptors
};

}  // namespace pinyard::cuda
