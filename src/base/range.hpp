#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include <pinyard/buffer.hpp>

#include "base/arithmetic.hpp"

namespace pinyard {

// The addresses from begin up to, but without, end.
struct Range {
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;

  // Ends at the top of the address space rather than wrap.
  static constexpr Range of(std::uintptr_t address, std::size_t size) noexcept {
    return {address, checked_add(address, size).value_or(UINTPTR_MAX)};
  }
  static Range of(const void* address, std::size_t size) noexcept {
    return of(reinterpret_cast<std::uintptr_t>(address), size);
  }
  static constexpr Range of(Buffer buffer) noexcept { return of(buffer.address(), buffer.size()); }

  constexpr std::size_t size() const noexcept { return end - begin; }
  constexpr bool empty() const noexcept { return end <= begin; }
  void* pointer() const noexcept { return reinterpret_cast<void*>(begin); }

  constexpr bool contains(std::uintptr_t address) const noexcept {
    return begin <= address && address < end;
  }
  constexpr bool contains(Range other) const noexcept {
    return begin <= other.begin && other.end <= end;
  }
  constexpr bool overlaps(Range other) const noexcept { return !intersection(other).empty(); }
  constexpr Range intersection(Range other) const noexcept {
    const std::uintptr_t first = std::max(begin, other.begin);
    return {first, std::max(first, std::min(end, other.end))};
  }
  constexpr Range hull(Range other) const noexcept {
    return {std::min(begin, other.begin), std::max(end, other.end)};
  }
  // Grows to whole units, short of the last unit of the address space.
  constexpr Range rounded_out(std::size_t unit) const noexcept {
    return {align_down(begin, unit), checked_align_up(end, unit).value_or(align_down(end, unit))};
  }

  constexpr bool operator==(const Range&) const = default;
};

// The range of a caller's buffer; invalid if it is null, empty or wraps.
Result<Range> checked_range(Buffer buffer) noexcept;

}  // namespace pinyard
