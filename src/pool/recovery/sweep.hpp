// Wins space back: from dead members, from threads that ended or sit idle, and from spans whose
// blocks are all free. Each step may be cut short by death and done again by the next member.
//
// Recovery from a death has three steps. PoolLock takes the lock over, if the dead member had it,
// and rebuilds the index. reclaim_dead() frees its blocks. sweep() releases their spans.
#pragma once

#include <cstddef>

#include "pool/member/pool_lock.hpp"

namespace pinyard::pool {

// Frees the blocks of dead members and vacates their entries. Returns the bytes freed. Their spans
// wait for sweep().
std::size_t reclaim_dead(PoolLock& lock, ReclaimOptions options) noexcept;

// Takes the slabs of every live thread but the one in `spared`, as far as each can be shown to be
// outside the fast path. Their spans wait for sweep(). False if there were none.
bool revoke_slots(PoolLock& lock, const ThreadSlot* spared) noexcept;

// Releases each span that no thread owns and no block keeps, and lists the partial slabs.
void sweep(PoolLock& lock) noexcept;

bool all_free(const Metadata& metadata, const Span& span) noexcept;

}  // namespace pinyard::pool
