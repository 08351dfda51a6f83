#include "backends/cuda/allocation.hpp"

#include <array>
#include <bit>

#include "backends/cuda/context.hpp"

namespace pinyard::cuda {
namespace {

// cuda.h does not give every attribute's width, so each gets a zeroed word of the widest.
static_assert(std::endian::native == std::endian::little);

struct Attributes {
  std::uint64_t type, managed, gpu, context, id, start, size, handle_types, pool;
};

Origin origin_of(const Attributes& found) noexcept {
  if (found.managed != 0) return Origin::managed;
  if (found.type != CU_MEMORYTYPE_DEVICE) return Origin::host;
  if (found.pool != 0) return Origin::stream_ordered;
  // Some drivers call cuMemAlloc's memory not legacy-IPC-capable. Virtual memory has no context.
  return found.context != 0 ? Origin::plain : Origin::mapped;
}

// With these answers, no address can be GPU memory.
bool means_no_gpu_memory(CUresult code) noexcept {
  return code == CUDA_ERROR_NOT_INITIALIZED || code == CUDA_ERROR_DEINITIALIZED ||
         code == CUDA_ERROR_STUB_LIBRARY || code == CUDA_ERROR_NO_DEVICE ||
         code == CUDA_ERROR_INVALID_CONTEXT;
}

Result<Range> segment_range(const Pointer& pointer, std::uintptr_t address) noexcept {
  if (pointer.origin == Origin::plain || pointer.origin == Origin::managed) return pointer.reserved;
  // In another GPU's context the driver does not find the address.
  auto scope = current_gpu() == pointer.gpu ? ContextScope::enter_any(nullptr, pointer.gpu)
                                            : ContextScope::enter_primary(pointer.gpu);
  PINYARD_TRY(scope);
  CUdeviceptr base = 0;
  std::size_t size = 0;
  PINYARD_CUDA_TRY(cuMemGetAddressRange, &base, &size, address);
  const Range range = Range::of(base, size);
  if (range.contains(address)) return range;
  return fail(Errc::system, "cuMemGetAddressRange gave a range without ", Hex{address});
}

// The top bit keeps digests apart from buffer ids, which count from 1.
std::uint64_t digest(std::uint64_t so_far, std::uint64_t id) noexcept {
  constexpr std::uint64_t golden_ratio = 0x9e3779b97f4a7c15;
  return (std::rotl(so_far * golden_ratio, 29) ^ id) * golden_ratio | std::uint64_t{1} << 63U;
}

}  // namespace

Result<Pointer> query_pointer(std::uintptr_t address) noexcept {
  std::array names{CU_POINTER_ATTRIBUTE_MEMORY_TYPE,    CU_POINTER_ATTRIBUTE_IS_MANAGED,
                   CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_CONTEXT,
                   CU_POINTER_ATTRIBUTE_BUFFER_ID,      CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                   CU_POINTER_ATTRIBUTE_RANGE_SIZE,     CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES,
                   CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE};
  Attributes found{};
  std::array<void*, names.size()> values{&found.type,    &found.managed,      &found.gpu,
                                         &found.context, &found.id,           &found.start,
                                         &found.size,    &found.handle_types, &found.pool};
  const CUresult code =
      cu().cuPointerGetAttributes(names.size(), names.data(), values.data(), address);
  if (means_no_gpu_memory(code)) return Pointer{};
  if (code != CUDA_SUCCESS) {
    return fail_native(Errc::system, code, "cuPointerGetAttributes failed with ", int{code});
  }
  return Pointer{
      .origin = origin_of(found),
      .gpu = static_cast<int>(found.gpu),
      .context = reinterpret_cast<CUcontext>(found.context),
      .id = found.id,
      .reserved = Range::of(found.start, found.size),
      .has_descriptor = (found.handle_types & CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) != 0,
  };
}

Result<void> check_within(const Pointer& first, Range range) noexcept {
  // For other origins the driver's range says little, and the end is asked for instead.
  if (first.origin == Origin::plain || first.origin == Origin::managed) {
    if (first.reserved.contains(range)) return {};
  } else if (const auto last = query_pointer(range.end - 1); last && last->origin == first.origin) {
    if (first.origin == Origin::mapped || last->id == first.id) return {};
  }
  return fail(Errc::invalid, "the ", range.size(), " bytes at ", Hex{range.begin},
              " run past the end of their GPU allocation");
}

Result<Pointer> device_pointer(Range range) noexcept {
  auto first = query_pointer(range.begin);
  PINYARD_TRY(first);
  if (first->origin == Origin::host) {
    return fail(Errc::invalid, "there is no GPU memory at ", Hex{range.begin},
                ": it was freed, or is host memory; Buffer::classify tells which kind it is");
  }
  PINYARD_TRY(check_within(*first, range));
  return first;
}

std::uint64_t buffer_id(std::uintptr_t address) noexcept {
  const auto pointer = query_pointer(address);
  return pointer && pointer->origin != Origin::host ? pointer->id : 0;
}

Result<Allocation> allocation_around(Range range) noexcept {
  auto first = device_pointer(range);
  PINYARD_TRY(first);
  auto segment = segment_range(*first, range.begin);
  PINYARD_TRY(segment);
  Allocation whole{*first, *segment, first->id, first->has_descriptor};
  while (whole.range.end < range.end) {
    auto next = device_pointer(Range::of(whole.range.end, 1));
    PINYARD_TRY(next);
    if (next->origin != Origin::mapped || next->reserved != first->reserved) {
      return fail(Errc::invalid, "the ", range.size(), " bytes at ", Hex{range.begin},
                  " lie in more than one GPU allocation");
    }
    segment = segment_range(*next, whole.range.end);
    PINYARD_TRY(segment);
    whole.range.end = segment->end;
    whole.id = digest(whole.id, next->id);
    whole.has_descriptors = whole.has_descriptors && next->has_descriptor;
  }
  return whole;
}

}  // namespace pinyard::cuda
