// A copy too large for the caches would only evict its own source, and fetch each line of the
// target just to overwrite it. So it stores past them.
#pragma once

#include <cstring>
#include <utility>

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

#include "base/arithmetic.hpp"

namespace pinyard::copying {

inline constexpr std::size_t shortest_streamed = 4 * KiB;  // each streamed copy ends with a fence

// The offsets in the target at which its whole cache lines begin and end.
inline std::pair<std::size_t, std::size_t> whole_lines(const std::byte* to,
                                                       std::size_t size) noexcept {
  const auto address = reinterpret_cast<std::uintptr_t>(to);
  const std::size_t head = align_up(address, cache_line) - address;
  return {head, head + align_down(size - head, cache_line)};
}

// As memcpy, for at least `shortest_streamed` bytes.
inline void stream(std::byte* to, const std::byte* from, std::size_t size) noexcept {
#if defined(__x86_64__)
  const auto [head, tail] = whole_lines(to, size);
  std::memcpy(to, from, head);
  for (std::size_t done = head; done < tail; done += cache_line) {
    const auto* source = reinterpret_cast<const __m128i*>(from + done);
    auto* target = reinterpret_cast<__m128i*>(to + done);
    for (std::size_t i = 0; i < cache_line / sizeof(__m128i); ++i) {
      _mm_stream_si128(target + i, _mm_loadu_si128(source + i));
    }
  }
  _mm_sfence();  // nothing else orders such stores
  std::memcpy(to + tail, from + tail, size - tail);
#else
  std::memcpy(to, from, size);  // Arm's cores notice such a run, and stream it by themselves
#endif
}

}  // namespace pinyard::copying
