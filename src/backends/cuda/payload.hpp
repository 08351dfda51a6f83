// The `cuda` mechanism's part of a handle. The rest of the handle has the buffer's own address and
// size, and so its offset in the allocation.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "backends/cuda/context.hpp"
#include "base/range.hpp"
#include "component/mechanism.hpp"

namespace pinyard::cuda {

enum class ImportMethod : std::uint32_t {
  memory_handle = 1,
  descriptors = 2,  // one for each segment, fetched from the owner
};

// An allocation's CacheKey is its address, with the end of its (first) buffer id in the bits that
// alignment leaves free. So a late invalidation spares the next allocation at that address.
inline constexpr std::uintptr_t allocation_alignment = 256;

constexpr component::CacheKey cache_key_of(std::uintptr_t base, std::uint64_t first_id) noexcept {
  return align_down(base, allocation_alignment) | first_id % allocation_alignment;
}
constexpr Range start_of(component::CacheKey key) noexcept {
  return Range::of(align_down(key, allocation_alignment), allocation_alignment);
}

// Which /dev/shm a process sees. The driver keeps interprocess events there.
struct ShmFolder {
  std::uint64_t device = 0;
  std::uint64_t inode = 0;

  bool operator==(const ShmFolder&) const = default;
};

// Sent as it lies in memory: both ends are on one machine. A new layout needs a new `format`.
struct Payload {
  static constexpr std::uint32_t current_format = 2;

  std::uint32_t format = current_format;
  ImportMethod method = ImportMethod::memory_handle;
  Range allocation;
  std::uint64_t buffer_id = 0;
  component::CacheKey key = 0;
  Uuid gpu = {};
  CUipcMemHandle memory = {};
  std::uint64_t event_number = 0;  // 0: there is nothing to wait for
  CUipcEventHandle event = {};
  ShmFolder event_folder = {};

  Wire wire() const noexcept { return std::as_bytes(std::span{this, 1}); }

  static Result<Payload> of(const component::RemoteBuffer& exported) noexcept {
    Payload payload;
    const bool whole = exported.payload.size() == sizeof payload;
    if (whole) std::memcpy(&payload, exported.payload.data(), sizeof payload);
    if (!whole || payload.format != current_format) {
      return Error::literal(Errc::unsupported,
                            "this GPU handle is from another release of pinyard");
    }
    const bool known = payload.method == ImportMethod::memory_handle ||
                       payload.method == ImportMethod::descriptors;
    if (!known || payload.allocation.empty() || payload.allocation.end > INT64_MAX ||
        !payload.allocation.contains(Range::of(exported.buffer))) {
      return Error::literal(Errc::corrupt, "this GPU handle does not describe an allocation");
    }
    return payload;
  }
};

static_assert(std::has_unique_object_representations_v<Payload>, "no padding is sent");
static_assert(sizeof(Payload) <= component::max_payload_size);

}  // namespace pinyard::cuda
