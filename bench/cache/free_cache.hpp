// A cache whose registrations cost nothing.
#pragma once

#include <pinyard/cache.hpp>

namespace bench {

struct FreeRegistrar {
  using Key = void*;

  static pinyard::Result<Key> pin(const pinyard::PinRequest& /*request*/) { return nullptr; }
  static void unpin(Key /*key*/) {}
};

inline pinyard::Cache<void*> free_cache(std::size_t max_entries, pinyard::Watch watch) {
  const pinyard::CacheOptions options{
      .max_bytes = SIZE_MAX, .max_entries = max_entries, .watch = watch};
  return pinyard::make_cache(FreeRegistrar{}, options).value();
}

}  // namespace bench
