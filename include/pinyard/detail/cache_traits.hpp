// How a cache spells what an entry is good for in the entry's state word. Not part of the
// interface.
#pragma once

#include <cstdint>

#include <pinyard/buffer.hpp>
#include <pinyard/cache_options.hpp>
#include <pinyard/detail/hold.hpp>

namespace pinyard::detail::traits {

inline constexpr unsigned access_shift = first_trait_bit;
inline constexpr std::uint64_t relaxed = 1U << 8U;
inline constexpr std::uint64_t persistent = 1U << 9U;
inline constexpr std::uint64_t on_gpu = 1U << 10U;
inline constexpr std::uint64_t in_pool = 1U << 11U;  // a pool must hear of the unpin
inline constexpr unsigned memory_shift = 12;
inline constexpr std::uint64_t memory_mask = 3U << memory_shift;
inline constexpr unsigned exposed_shift = 15;  // three bits: the rights that the key gives a peer
inline constexpr unsigned device_shift = 18;
inline constexpr unsigned tag_shift = 32;
inline constexpr int max_device = 0x3fff;

// The bits in which a request and its entry must be equal: ordering, memory, device and tag.
inline constexpr std::uint64_t kind_mask =
    relaxed | on_gpu | memory_mask | ~std::uint64_t{0} << device_shift;

constexpr std::uint64_t of(Access access) noexcept {
  return std::uint64_t{static_cast<std::uint32_t>(access)} << access_shift;
}

// The remote rights in `access`.
constexpr std::uint64_t exposed(Access access) noexcept {
  return std::uint64_t{static_cast<std::uint32_t>(access & Access::all) >> 1U} << exposed_shift;
}
inline constexpr std::uint64_t exposed_mask = exposed(Access::all);

// Without the bits for memory and device, this is the kind of host memory.
constexpr std::uint64_t of(const AcquireOptions& options) noexcept {
  return (options.relaxed_ordering && !options.strong_ordering ? relaxed : 0) |
         std::uint64_t{options.tag} << tag_shift;
}

constexpr std::uint64_t of(Keep keep) noexcept { return keep == Keep::persistent ? persistent : 0; }

constexpr std::uint64_t of(Memory memory) noexcept {
  return std::uint64_t{static_cast<std::uint8_t>(memory)} << memory_shift;
}

// An entry of this kind that has every right of `access`, and gives a peer no other.
constexpr Match match(std::uint64_t kind, Access access, std::uint64_t more = 0) noexcept {
  const std::uint64_t at_least = of(access) | more;
  return {kind_mask | at_least | (exposed_mask ^ exposed(access)), kind | at_least};
}

constexpr Access access_in(std::uint64_t state) noexcept {
  return static_cast<Access>(state >> access_shift & static_cast<std::uint32_t>(Access::all));
}

constexpr Memory memory_in(std::uint64_t state) noexcept {
  return static_cast<Memory>((state & memory_mask) >> memory_shift);
}

constexpr int device_in(std::uint64_t state) noexcept {
  return static_cast<int>(state >> device_shift & std::uint64_t{max_device});
}

}  // namespace pinyard::detail::traits
