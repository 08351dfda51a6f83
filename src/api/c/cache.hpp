#pragma once

#include <memory>

#include <pinyard/cache.hpp>

#include "api/c/edge.hpp"
#include "os/standard_fds.hpp"

namespace pinyard::c {

template <>
struct Behind<pinyard_cache> {
  using Owner = detail::UntypedCache;
};

template <>
struct Behind<pinyard_vouch> {
  using Owner = Vouch;
};

Result<CacheOptions> options_from(const pinyard_cache_options* options) noexcept;

// `make` returns a Result of one of the C++ registrars.
template <class Make>
pinyard_status create_cache(const pinyard_cache_options* options, pinyard_cache** cache,
                            Make&& make) noexcept {
  const CancelDeferred deferred;
  const os::StandardFdsReserved reserved;  // a driver opens its devices
  return create(cache, [&]() -> Result<detail::UntypedCache> {
    const auto converted = options_from(options);
    PINYARD_TRY(converted);
    auto registrar = make();
    PINYARD_TRY(registrar);
    using Typed = detail::TypedRegistrar<typename decltype(registrar)::value_type>;
    return detail::UntypedCache::create(std::make_unique<Typed>(std::move(*registrar)), *converted);
  });
}

// For a registrar whose vendor's headers were missing when the library was built.
inline pinyard_status built_without(const char* headers, pinyard_cache** cache) noexcept {
  return create(cache, [&]() -> Result<detail::UntypedCache> {
    return fail(Errc::unsupported, "pinyard was built without the headers of ", headers);
  });
}

}  // namespace pinyard::c
