#pragma once

namespace pinyard::heap {

// Looks up the next operator new and its kin. Until then, large requests go to those too.
void resolve_operators() noexcept;

}  // namespace pinyard::heap
