// Gives back the pages of an elastic pool that have stayed free for about a second.
//
// The pool has a clock, and each chunk of its extent has the time at which something in it was last
// freed. Each process has one thread for all its elastic pools. Whichever finds that the clock has
// stood still for a tick advances it and does the work, so any one running member is enough.
#pragma once

#include "pool/alloc/core.hpp"

namespace pinyard::pool {

Result<void> add_elastic_pool(Core& core);

// Afterwards the thread no longer uses the pool. Does nothing for one that was not added.
void remove_elastic_pool(Core& core) noexcept;

}  // namespace pinyard::pool
