// Wins space back from what was freed without the lock, and from the slabs of live threads. Each
// step is paid for by the call that freed the block, or that took the slab.
#pragma once

#include <cstddef>

#include "pool/member/pool_lock.hpp"

namespace pinyard::pool {

// Deals with at most so many entries of the pending set. False if there was none.
bool settle_pending(PoolLock& lock, std::size_t most = largest_pool) noexcept;

// For a slot whose thread has ended.
void vacate_slot(PoolLock& lock, ThreadSlot& slot) noexcept;

// Takes the slabs of every thread but the one in `spared`, and waits for none. A thread that is
// inside the fast path keeps the one slab that it works on. Without membarrier, those that rely on
// it keep all. False if any was kept.
bool revoke_slabs(PoolLock& lock, const ThreadSlot* spared) noexcept;

}  // namespace pinyard::pool
