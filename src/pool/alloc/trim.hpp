#pragma once

#include "pool/alloc/core.hpp"
#include "pool/member/pool_lock.hpp"

namespace pinyard::pool {

// Returns the pages of free spans, and of their bookkeeping, to the system. Tells how many bytes of
// the extent ceased to be resident. A death in here harms nothing: nobody reads those pages.
std::size_t give_back_free_pages(Core& core, const PoolLock& lock) noexcept;

}  // namespace pinyard::pool
