// How a cache learns that registered memory has lost its pages.
#pragma once

#include <cstddef>

#include <pinyard/detail/export.hpp>

namespace pinyard {

enum class Watch {
  automatic,  // the fastest safe way here; what cannot be watched is not cached
  strict,     // no code is patched; each hit asks the kernel
  manual,     // the caller reports through invalidate() or pages_lost()
  // As automatic, and the caller vouches that every memory call of the process goes through libc,
  // as UCX and Open MPI assume. So ordinary memory is kept without userfaultfd too.
  hooks,
};

// Tells every cache that the pages touched by this range are gone, or are about to go. Takes no
// lock and allocates nothing, so a signal handler or a memory hook may call it.
PINYARD_EXPORT void pages_lost(const void* address, std::size_t size) noexcept;

}  // namespace pinyard
