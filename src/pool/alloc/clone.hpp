// Turning a Block into one of several references to its bytes, and back.
#pragma once

#include "pool/alloc/core.hpp"

namespace pinyard::pool {

// A new reference. The original becomes one too, if it was not.
Result<detail::Allocation> clone(Core& core, detail::Allocation& original) noexcept;

// Keeps the span around a live block from being reused while the result lives, whoever holds the
// block and whenever they free it. `offset` is that of any of its bytes. The result's buffer is the
// span; it can only be ended. invalid: the offset lies in free space.
Result<Block> retain(Core& core, std::size_t offset) noexcept;

// Makes the only reference to a block its plain holder again. busy: there are others.
Result<void> make_exclusive(Core& core, detail::Allocation& reference) noexcept;

}  // namespace pinyard::pool
