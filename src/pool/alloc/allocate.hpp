// Allocating and freeing, where the inlined fast path does not serve.
#pragma once

#include <cstddef>
#include <cstdint>

#include "pool/alloc/core.hpp"
#include "pool/member/pool_lock.hpp"

namespace pinyard::pool {

// `cache` is this thread's, or null; with one, the caller has a handle of the pool.
Result<detail::Allocation> allocate(Core& core, LocalCache* cache, std::size_t size,
                                    std::size_t alignment) noexcept;

// Releases this thread's idle slabs, and then all that nobody owns.
void release_idle_slabs(PoolLock& lock, LocalCache* cache) noexcept;

// After release_idle_slabs(): does the same with the slabs of all other threads.
void revoke_idle_slabs(PoolLock& lock, LocalCache* cache) noexcept;

}  // namespace pinyard::pool
