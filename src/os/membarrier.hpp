// The costly half of an asymmetric fence, whose cheap half is a compiler barrier.
#pragma once

namespace pinyard::os {

// False where the kernel or a seccomp filter refuses; both sides then need real fences.
// A forked child inherits the registration.
bool register_membarrier() noexcept;

// A full fence in every running thread of this process. False if it was refused.
[[nodiscard]] bool membarrier() noexcept;

}  // namespace pinyard::os
