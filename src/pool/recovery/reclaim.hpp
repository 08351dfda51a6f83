// Frees what dead members held. A death in here leaves the work to the next member.
//
// Recovery from a death has three steps. PoolLock takes the lock over, if the dead member had it,
// and rebuilds all that is derived. reclaim_dead() frees the member's blocks and references, and
// vacates its entry. settle_pending() returns their spans to the heap.
#pragma once

#include <cstddef>

#include "pool/member/pool_lock.hpp"

namespace pinyard::pool {

// Costs a system call, unless the entry is vacant.
bool is_dead(const Membership& self, MemberId id) noexcept;

// All of them. Costs a system call for each member.
MemberSet all_dead(const Membership& self) noexcept;

// Whether spans are retained for Views that have outlived their exports.
bool retains_for_borrowers(const Metadata& metadata) noexcept;

// Takes the last two steps for those of the suspects that are dead, and returns the bytes freed.
// It reads only the cards that they have marked, unless it is to void tickets. It spares what
// a borrower views, and frees the retained spans that none does. It first waits for late reads,
// so a caller with a time-out takes its suspects from Pressure::find_dead().
std::size_t reclaim_dead(PoolLock& lock, ReclaimOptions options,
                         const MemberSet& suspects = ~MemberSet{}) noexcept;

}  // namespace pinyard::pool
