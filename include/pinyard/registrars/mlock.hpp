// A registrar that locks pages in memory with mlock(). It needs no device and no other library.
#pragma once

#include <cstddef>
#include <cstdint>

#include <pinyard/registrar.hpp>

namespace pinyard {

// The kernel does not count locks, so pinyard does, for the whole process: a page stays locked
// until the last registration that touches it has gone, in whichever cache. A page that the program
// locks itself, before or after, stays locked beyond that. The hooks lift the lock of a cached
// entry of several pages for libc's madvise() and mremap(). Otherwise, as with any lock,
// MADV_DONTNEED fails there, and mremap() fails or moves the lock along.
class PINYARD_EXPORT MlockRegistrar {
 public:
  struct Key {
    std::uintptr_t address = 0;
    std::size_t size = 0;
  };

  static Result<Key> pin(const PinRequest& request) noexcept;
  static void unpin(const Key& key) noexcept;
  static RegistrarLimits limits() noexcept;
};

}  // namespace pinyard
