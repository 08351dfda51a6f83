// Freeing, where the inlined fast path does not serve, and giving up a thread's slabs.
#pragma once

#include "pool/alloc/core.hpp"
#include "pool/member/pool_lock.hpp"

namespace pinyard::pool {

// In all of these, `cache` is this thread's or null, and with one the caller has a handle of the
// pool.

// False if the thread had none.
bool give_up_slabs(PoolLock& lock, LocalCache* cache) noexcept;

// Those of one class. The slot is open.
void give_up_slabs(PoolLock& lock, LocalCache& cache, unsigned size_class) noexcept;

// Those of every thread, after which all that is idle is in the free spans.
void take_back_all_slabs(PoolLock& lock, LocalCache* cache) noexcept;

}  // namespace pinyard::pool
