#include "backends/cuda/import.hpp"

#include "base/lifetime.hpp"
#include "cache/handlers.hpp"

namespace pinyard::cuda {

Result<Import> Import::open(const Payload& payload, ImportTarget target, component::Remote& owner,
                            component::ExportId id) {
  auto context = primary_context(target.gpu);
  PINYARD_TRY(context);
  auto scope = ContextScope::enter(context->handle);
  PINYARD_TRY(scope);
  Import opened{*context, payload};
  PINYARD_TRY(payload.method == ImportMethod::memory_handle
                  ? opened.open_handle(payload.memory)
                  : opened.map_segments(target, owner, id));
  return opened;
}

Import::~Import() {
  if (base_ == 0 || cache::is_exiting()) return;
  const OutsideCapture outside;
  if (method_ == ImportMethod::descriptors) {
    // Virtual memory belongs to no context, and outlives a reset.
    for (const Range segment : segments_) cu().cuMemUnmap(segment.begin, segment.size());
    cu().cuMemAddressFree(base_, size_);
    return;
  }
  if (!context_.alive()) return;  // the mapping went with it, and the address may be another's
  if (const auto scope = ContextScope::enter(context_.handle)) cu().cuIpcCloseMemHandle(base_);
}

Result<void> Import::open_handle(const CUipcMemHandle& handle) noexcept {
  CUdeviceptr base = 0;
  PINYARD_CUDA_TRY(cuIpcOpenMemHandle, &base, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
  base_ = base;
  return {};
}

Result<void> Import::map_segments(ImportTarget target, component::Remote& owner,
                                  component::ExportId id) {
  CUdeviceptr base = 0;
  PINYARD_CUDA_TRY(cuMemAddressReserve, &base, size_, 0, 0, 0);
  base_ = base;
  for (std::size_t done = 0; done < size_; done += segments_.back().size()) {
    auto shared = owner.fetch(id, static_cast<std::uint32_t>(segments_.size()));
    PINYARD_TRY(shared);
    if (shared->size == 0 || shared->size > size_ - done) {
      return Error::literal(Errc::corrupt, "the owner's GPU segments do not fit its handle");
    }
    PINYARD_TRY(map_segment(base_ + done, *shared));
  }
  CUmemAccessDesc rights = {};
  rights.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  rights.location.id = target.gpu;
  rights.flags =
      target.read_only ? CU_MEM_ACCESS_FLAGS_PROT_READ : CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
  PINYARD_CUDA_TRY(cuMemSetAccess, base_, size_, &rights, 1);
  return {};
}

Result<void> Import::map_segment(std::uintptr_t address, const component::SharedFile& shared) {
  CUmemGenericAllocationHandle handle = 0;
  PINYARD_CUDA_TRY(cuMemImportFromShareableHandle, &handle,
                   reinterpret_cast<void*>(static_cast<std::intptr_t>(shared.file.get())),
                   CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
  // The mapping alone then keeps the memory.
  const AtScopeEnd release{[&] { cu().cuMemRelease(handle); }};
  segments_.push_back(Range::of(address, shared.size));
  AtScopeEnd undo{[&] { segments_.pop_back(); }};
  PINYARD_CUDA_TRY(cuMemMap, address, shared.size, 0, handle, 0);
  undo.dismiss();
  return {};
}

}  // namespace pinyard::cuda
