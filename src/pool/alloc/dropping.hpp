// Dropping the oldest messages of channels, for senders that asked for that.
#pragma once

#include <cstddef>

#include "pool/alloc/core.hpp"
#include "pool/format/ring.hpp"

namespace pinyard::pool {

// Frees the message unless another taker was first, and returns its bytes. The member has a handle.
std::size_t drop_message(Core& core, const Ring& ring, Ring::Entry entry) noexcept;

}  // namespace pinyard::pool
