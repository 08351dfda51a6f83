// Wins space back: from dead members, from threads that ended or sit idle, and from spans whose
// blocks are all free. Each step may be cut short by death and done again by the next member.
#pragma once

#include <cstddef>

#include "pool/member/pool_lock.hpp"

namespace pinyard::pool {

// Frees the blocks of dead members and vacates their places. Returns the bytes freed. Their spans
// wait for sweep().
std::size_t bury_dead(PoolLock& lock, ReclaimOptions options) noexcept;

// Takes the slabs of every live thread but the one in `spared`, as far as each can be shown to be
// outside the fast path. Their spans wait for sweep(). False if there were none.
bool seize_seats(PoolLock& lock, const Seat* spared) noexcept;

// Releases each span that no thread owns and no block keeps, and lists the spare slabs.
void sweep(PoolLock& lock) noexcept;

bool all_free(const Books& books, const Span& span) noexcept;

}  // namespace pinyard::pool
