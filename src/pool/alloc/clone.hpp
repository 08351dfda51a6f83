// Turning a Block into one of several references to its bytes, and back.
#pragma once

#include "pool/alloc/core.hpp"

namespace pinyard::pool {

// A new reference. The original becomes one too, if it was not. `deadline` may be null.
Result<detail::Allocation> clone(Core& core, detail::Allocation& original,
                                 const Deadline* deadline) noexcept;

// Keeps the spans of a range of the extent from being reused while any borrower views them, whoever
// holds their blocks and whenever they free them.
Result<void> retain_for_borrowers(Core& core, Range range) noexcept;

// Makes the only reference to a block its plain holder again. busy: there are others.
Result<void> make_exclusive(Core& core, detail::Allocation& reference) noexcept;

}  // namespace pinyard::pool
