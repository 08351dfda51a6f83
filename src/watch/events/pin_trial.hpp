// From Linux 5.9 to 5.18, the first write after an mprotect copies a pinned private page, and the
// device keeps the old one. No userfaultfd event tells of that.
#pragma once

#include <pinyard/result.hpp>

namespace pinyard::watch {

// Only the first call asks the kernel. Safe inside a hook.
[[nodiscard]] bool pins_survive_mprotect() noexcept;

// The same as an error, for a mode that has no hooks to see the mprotect.
Result<void> require_pins_to_survive_mprotect() noexcept;

// What decides on kernels before 5.19, since vendors backport the cure. False if it cannot be run.
[[nodiscard]] bool try_mprotect_on_a_pinned_page() noexcept;

}  // namespace pinyard::watch
