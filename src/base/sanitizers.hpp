// Which sanitizer this code is compiled under.
#pragma once

#if defined(__has_feature)
#define PINYARD_HAS_FEATURE(name) __has_feature(name)
#else
#define PINYARD_HAS_FEATURE(name) 0
#endif

namespace pinyard {

#if defined(__SANITIZE_ADDRESS__) || PINYARD_HAS_FEATURE(address_sanitizer)
inline constexpr bool under_asan = true;
#else
inline constexpr bool under_asan = false;
#endif

#if defined(__SANITIZE_THREAD__) || PINYARD_HAS_FEATURE(thread_sanitizer)
inline constexpr bool under_tsan = true;
#else
inline constexpr bool under_tsan = false;
#endif

inline constexpr bool under_sanitizer = under_asan || under_tsan;

}  // namespace pinyard
