// How a cache spells what an entry is good for in the entry's state word. Not part of the
// interface.
#pragma once

#include <cstdint>

#include <pinyard/buffer.hpp>
#include <pinyard/cache_options.hpp>
#include <pinyard/detail/hold.hpp>

namespace pinyard::detail::traits {

inline constexpr unsigned access_shift = first_trait_bit;
inline constexpr std::uint64_t strong = 1U << 8U;
inline constexpr std::uint64_t persistent = 1U << 9U;
inline constexpr std::uint64_t on_gpu = 1U << 10U;
inline constexpr std::uint64_t in_pool = 1U << 11U;  // a pool must hear of the unpin
inline constexpr unsigned memory_shift = 12;
inline constexpr unsigned device_shift = 16;
inline constexpr unsigned tag_shift = 32;
inline constexpr int max_device = 0xffff;

// The bits in which a request and its entry must be equal: ordering, memory, device and tag.
inline constexpr std::uint64_t kind_mask = strong | on_gpu | ~std::uint64_t{0} << memory_shift;

constexpr std::uint64_t of(Access access) noexcept {
  return std::uint64_t{static_cast<std::uint32_t>(access)} << access_shift;
}

// Without the bits for memory and device, this is the kind of host memory.
constexpr std::uint64_t of(const AcquireOptions& options) noexcept {
  return (options.strong_ordering ? strong : 0) | std::uint64_t{options.tag} << tag_shift;
}

constexpr std::uint64_t of(Keep keep) noexcept { return keep == Keep::persistent ? persistent : 0; }

constexpr std::uint64_t of(Memory memory) noexcept {
  return std::uint64_t{static_cast<std::uint8_t>(memory)} << memory_shift;
}

constexpr Match match(std::uint64_t kind, std::uint64_t at_least) noexcept {
  return {kind_mask | at_least, kind | at_least};
}

constexpr Access access_in(std::uint64_t state) noexcept {
  return static_cast<Access>(state >> access_shift & static_cast<std::uint32_t>(Access::all));
}

constexpr Memory memory_in(std::uint64_t state) noexcept {
  return static_cast<Memory>(state >> memory_shift & 0xfU);
}

constexpr int device_in(std::uint64_t state) noexcept {
  return static_cast<int>(state >> device_shift & std::uint64_t{max_device});
}

}  // namespace pinyard::detail::traits
