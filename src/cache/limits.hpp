// How much a cache may register.
#pragma once

#include <cstddef>

#include <pinyard/cache_options.hpp>
#include <pinyard/registrar.hpp>

#include "ranges/entry.hpp"

namespace pinyard::cache {

struct Limits {
  ranges::Usage hard;  // the caller's and the registrar's: never exceeded
  // Defaults. They bound what lies idle, but never refuse a request that the driver would take.
  // GPU memory is not locked host memory, and does not count towards these bytes.
  ranges::Usage soft;
  ranges::Usage both;  // the lesser of the two
  std::size_t entry_bytes = 0;
  RegistrarLimits registrar;

  static Limits choose(const CacheOptions& options, const RegistrarLimits& registrar);

  // Each names the limit that stands in the way, and how to raise it.
  [[nodiscard, gnu::cold, gnu::noinline]] Error shortage(ranges::Usage held,
                                                         std::size_t more_bytes) const noexcept;
  [[nodiscard, gnu::cold, gnu::noinline]] Error too_large() const noexcept;
};

}  // namespace pinyard::cache
