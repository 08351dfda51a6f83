// Copies with a GPU at one end or both: one call of the driver where it takes the two ranges.
#include "backends/cuda/copy.hpp"

#include <cstring>

#include "backends/cuda/allocation.hpp"
#include "backends/cuda/context.hpp"
#include "copying/staging.hpp"

namespace pinyard::cuda {
namespace {

struct Side {
  Range range;
  Pointer pointer;
  CUmemAccess_flags rights;

  static Result<Side> of(Buffer buffer, CUmemAccess_flags rights) noexcept {
    auto pointer = buffer.memory() == Memory::host ? Pointer{} : device_pointer(Range::of(buffer));
    PINYARD_TRY(pointer);
    return Side{Range::of(buffer), *pointer, rights};
  }

  static Side on(Buffer host) noexcept {
    return {Range::of(host), {}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  }
  Side part(std::size_t offset, std::size_t size) const noexcept {
    return {Range::of(range.begin + offset, size), pointer, rights};
  }

  bool on_host() const noexcept { return pointer.origin == Origin::host; }

  // Memory that belongs to no context serves only the GPUs that were given access to it.
  bool is_open_to(int gpu) const noexcept {
    if (pointer.origin == Origin::stream_ordered) return gpu == pointer.gpu;
    if (pointer.origin != Origin::mapped) return true;
    CUmemLocation location = {};
    location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    location.id = gpu;
    unsigned long long given = 0;
    return cu().cuMemGetAccess(&given, &location, range.begin) == CUDA_SUCCESS &&
           (given & rights) == rights;
  }
};

// The caller's context if it will do, and else one that exists already if there is one.
Result<ContextScope> enter_for(const Side& to, const Side& from) noexcept {
  const auto reaches = [&](int gpu) { return to.is_open_to(gpu) && from.is_open_to(gpu); };
  const std::optional<int> current = current_gpu();
  if (current && reaches(*current)) return ContextScope::enter_any(nullptr, *current);
  // Another context's streams do not follow the caller's.
  if (current) PINYARD_TRY(finish_default_streams());
  for (const Side* side : {&to, &from}) {
    const Pointer& pointer = side->pointer;
    if (side->on_host() || !reaches(pointer.gpu)) continue;
    return pointer.context != nullptr ? ContextScope::enter(pointer.context)
                                      : ContextScope::enter_primary(pointer.gpu);
  }
  for (int gpu = 0; gpu < std::ssize(gpus()); ++gpu) {
    if (reaches(gpu)) return ContextScope::enter_primary(gpu);
  }
  return Error{Errc::invalid,
               "no GPU has the access to this memory that the copy needs; "
               "give it with cuMemSetAccess",
               CUDA_ERROR_INVALID_VALUE};
}

Result<void> copy_directly(const Side& to, const Side& from) noexcept {
  if (to.on_host() && from.on_host()) {
    std::memcpy(to.range.pointer(), from.range.pointer(), from.range.size());
    return {};
  }
  auto scope = enter_for(to, from);
  PINYARD_TRY(scope);
  // The blocking calls may return early. This stream follows the legacy default stream as they
  // do, and lets threads copy side by side.
  PINYARD_CUDA_TRY(cuMemcpyAsync, to.range.begin, from.range.begin, from.range.size(),
                   CU_STREAM_PER_THREAD);
  return finish_copies();
}

Result<void> copy_through_host(const Side& to, const Side& from) {
  // Work that is pending may be filling page-locked host memory.
  if (current_gpu()) PINYARD_TRY(finish_default_streams());
  const auto fill = [&](std::size_t at, Buffer stage) {
    return copy_directly(Side::on(stage), from.part(at, stage.size()));
  };
  const auto drain = [&](std::size_t at, Buffer stage) {
    return copy_directly(to.part(at, stage.size()), Side::on(stage));
  };
  return copying::through_staging(from.range.size(), fill, drain);
}

}  // namespace

// The driver refuses a host range that is page-locked only in part, or in several pieces, as it
// does two ranges that no one GPU reaches. It has no call that finds where the next locked piece
// starts.
Result<void> copy_bytes(Buffer to, Buffer from) {
  const auto source = Side::of(from, CU_MEM_ACCESS_FLAGS_PROT_READ);
  PINYARD_TRY(source);
  const auto target = Side::of(to, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
  PINYARD_TRY(target);
  Result<void> copied = copy_directly(*target, *source);
  if (copied || copied.error().native() != CUDA_ERROR_INVALID_VALUE) return copied;
  return copy_through_host(*target, *source);
}

Result<void> start_copy(Buffer to, Buffer from) {
  const auto is_open = [gpu = current_gpu()](Buffer buffer, CUmemAccess_flags rights) {
    if (!gpu || buffer.memory() == Memory::mmio) return false;
    const auto side = Side::of(buffer, rights);
    return side && side->is_open_to(*gpu);
  };
  if (!Range::of(to).overlaps(Range::of(from)) && is_open(from, CU_MEM_ACCESS_FLAGS_PROT_READ) &&
      is_open(to, CU_MEM_ACCESS_FLAGS_PROT_READWRITE) &&
      cu().cuMemcpyAsync(to.address(), from.address(), from.size(), CU_STREAM_PER_THREAD) ==
          CUDA_SUCCESS) {
    return {};
  }
  PINYARD_TRY(finish_copies());
  return copy(to, from);
}

Result<void> finish_copies() noexcept {
  PINYARD_CUDA_TRY(cuStreamSynchronize, CU_STREAM_PER_THREAD);
  return {};
}

}  // namespace pinyard::cuda
