// The channels' part in the recovery from a death.
#pragma once

#include "pool/recovery/reclaim.hpp"

namespace pinyard::pool {

// Closes the ends that these dead members had open. Call it before their blocks are freed, as it
// may leave more blocks in their name.
void release_channels(PoolLock& lock, const MemberSet& dead) noexcept;

}  // namespace pinyard::pool
