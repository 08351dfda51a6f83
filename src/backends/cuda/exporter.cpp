// The owner's side of the `cuda` mechanism.
#include "backends/cuda/exporter.hpp"

#include <fcntl.h>

#include <vector>

#include "backends/cuda/allocation.hpp"
#include "backends/cuda/components.hpp"
#include "backends/cuda/events.hpp"
#include "backends/cuda/exported.hpp"
#include "backends/cuda/payload.hpp"
#include "base/lifetime.hpp"
#include "cache/handlers.hpp"

namespace pinyard::cuda {
namespace {

Result<ImportMethod> method_for(const Allocation& allocation) noexcept {
  const auto refuse = [](const char* why) {
    return fail(Errc::unsupported, why,
                "; allocate it with cuMemAlloc, with cudaMalloc or from a pinyard Pool, or with "
                "cuMemCreate and CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR");
  };
  switch (allocation.first.origin) {
    case Origin::plain: return ImportMethod::memory_handle;
    case Origin::managed: return refuse("managed memory cannot be shared between processes");
    case Origin::stream_ordered:
      return refuse("memory from cuMemAllocAsync or cudaMallocAsync cannot be shared");
    default:
      if (allocation.has_descriptors) return ImportMethod::descriptors;
      return refuse(
          "this GPU memory cannot be shared: it was created without a handle type for descriptors, "
          "or is itself another process's");
  }
}

Result<std::vector<Allocation>> segments_of(Range range) {
  std::vector<Allocation> segments;
  for (std::uintptr_t at = range.begin; at < range.end; at = segments.back().range.end) {
    auto segment = allocation_around(Range::of(at, 1));
    PINYARD_TRY(segment);
    segments.push_back(*segment);
  }
  return segments;
}

Result<os::Descriptor> export_descriptor(Range segment) noexcept {
  CUmemGenericAllocationHandle handle = 0;
  PINYARD_CUDA_TRY(cuMemRetainAllocationHandle, &handle, segment.pointer());
  const AtScopeEnd release{[&] { cu().cuMemRelease(handle); }};
  const os::StandardFdsReserved reserved;
  int descriptor = -1;
  PINYARD_CUDA_TRY(cuMemExportToShareableHandle, &descriptor, handle,
                   CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
  ::fcntl(descriptor, F_SETFD, FD_CLOEXEC);
  return os::Descriptor{descriptor};
}

// cudaMemcpy may return before its bytes have arrived, and nothing orders a peer after them. Such a
// copy runs in the caller's context or in the memory's own.
Result<void> finish_copies_into(const Pointer& memory) noexcept {
  const OutsideCapture outside;
  const std::optional<int> current = current_gpu();
  if (current) PINYARD_TRY(finish_default_streams());
  if (memory.context == nullptr && current == memory.gpu) return {};
  const auto scope = memory.context != nullptr ? ContextScope::enter(memory.context)
                                               : ContextScope::enter_primary(memory.gpu);
  PINYARD_TRY(scope);
  return finish_default_streams();
}

class CudaOffer final : public component::Offer {
 public:
  static Result<std::unique_ptr<Offer>> create(const Allocation& allocation,
                                               const ShareOptions& options) {
    auto offer = std::make_unique<CudaOffer>();
    PINYARD_TRY(offer->describe(allocation));
    if (options.after) {
      PINYARD_TRY(
          offer->follow(static_cast<CUstream>(options.after->native), allocation.first.gpu));
    } else {
      PINYARD_TRY(finish_copies_into(allocation.first));
    }
    return std::unique_ptr<Offer>{std::move(offer)};
  }

  Wire payload() const noexcept override { return payload_.wire(); }
  component::CacheKey key() const noexcept override { return payload_.key; }

  // Made for each request, so an export costs no descriptor and keeps no memory alive.
  Result<component::SharedFile> file(std::uint32_t index) override {
    if (cache::is_exiting()) return Error::literal(Errc::gone, "the owner is exiting");
    if (index >= segments_.size()) {
      return fail(Errc::invalid, "this GPU export has no segment ", index);
    }
    const Allocation& segment = segments_[index];
    if (buffer_id(segment.range.begin) != segment.id) {
      return Error::literal(Errc::stale, "the owner has unmapped the GPU memory that it shared");
    }
    auto descriptor = export_descriptor(segment.range);
    PINYARD_TRY(descriptor);
    return component::SharedFile{*std::move(descriptor), segment.range.size()};
  }

 private:
  Result<void> describe(const Allocation& allocation) {
    auto method = method_for(allocation);
    PINYARD_TRY(method);
    if (allocation.first.gpu < 0 || allocation.first.gpu >= std::ssize(gpus())) {
      return fail(Errc::unsupported, "only memory of the first ", max_gpus, " GPUs can be shared");
    }
    if (*method == ImportMethod::descriptors) {
      auto segments = segments_of(allocation.range);
      PINYARD_TRY(segments);
      segments_ = *std::move(segments);
      for (const Allocation& segment : segments_) PINYARD_TRY(Exported::instance().add(segment));
    }
    auto handle = Exported::instance().add(allocation);
    PINYARD_TRY(handle);
    payload_ = {.method = *method,
                .allocation = allocation.range,
                .buffer_id = allocation.id,
                .key = cache_key_of(allocation.range.begin, allocation.first.id),
                .gpu = gpus()[allocation.first.gpu].uuid,
                .memory = *handle};
    return {};
  }

  Result<void> follow(CUstream stream, int gpu) {
    auto event = record_event(stream, gpu);
    PINYARD_TRY(event);
    event_ = *std::move(event);
    payload_.event_number = event_->number;
    payload_.event = event_->handle;
    payload_.event_folder = event_->folder;
    return {};
  }

  Payload payload_;
  RecordedEvent event_;
  std::vector<Allocation> segments_;  // only for ImportMethod::descriptors
};

class CudaExporter final : public component::Exporter {
 public:
  explicit CudaExporter(component::Subscribers& subscribers) : subscribers_{subscribers} {
    Exported::instance().subscribe(subscribers_);
  }
  ~CudaExporter() override { Exported::instance().unsubscribe(subscribers_); }

  bool carries(Buffer buffer) const noexcept override { return is_cuda(buffer.memory()); }

  Result<std::unique_ptr<component::Offer>> offer(Buffer buffer, Access /*access*/,
                                                  const ShareOptions& options) override {
    PINYARD_TRY(component::driver_for(Memory::cuda));
    auto range = checked_range(buffer);
    PINYARD_TRY(range);
    auto allocation = allocation_around(*range);
    PINYARD_TRY(allocation);
    return CudaOffer::create(*allocation, options);
  }

 private:
  component::Subscribers& subscribers_;
};

}  // namespace

std::unique_ptr<component::Exporter> make_exporter(component::Subscribers& subscribers) {
  return std::make_unique<CudaExporter>(subscribers);
}

}  // namespace pinyard::cuda
