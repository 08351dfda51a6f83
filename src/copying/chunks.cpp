#include "copying/chunks.hpp"

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

namespace pinyard::copying {

Error owner_died() noexcept {
  return Error::literal(Errc::gone, "the owner went during the transfer");
}

Error hole_after(std::size_t done, std::size_t size) noexcept {
  return fail_native(Errc::invalid, EFAULT,
                     "a page of the buffer is unmapped or protected: copied ", done, " of ", size,
                     " bytes");
}

#if defined(__x86_64__)

void stream_bytes(std::byte* to, const std::byte* from, std::size_t size) noexcept {
  const auto address = reinterpret_cast<std::uintptr_t>(to);
  std::size_t done = std::min(size, align_up(address, cache_line) - address);
  std::memcpy(to, from, done);
  for (; size - done >= cache_line; done += cache_line) {
    const auto* source = reinterpret_cast<const __m128i*>(from + done);
    auto* target = reinterpret_cast<__m128i*>(to + done);
    for (std::size_t i = 0; i < cache_line / sizeof(__m128i); ++i) {
      _mm_stream_si128(target + i, _mm_loadu_si128(source + i));
    }
  }
  std::memcpy(to + done, from + done, size - done);
  _mm_sfence();  // non-temporal stores are ordered by nothing else
}

#else

// Arm's cores notice a run of whole-line stores and stream it by themselves.
void stream_bytes(std::byte* to, const std::byte* from, std::size_t size) noexcept {
  std::memcpy(to, from, size);
}

#endif

}  // namespace pinyard::copying
