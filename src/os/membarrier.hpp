// The costly half of an asymmetric fence, whose cheap half is a compiler barrier.
#pragma once

namespace pinyard::os {

enum class Barrier {
  process,       // a full fence in every running thread of this process
  machine,       // the same, in every process that has registered for it
  instructions,  // as `process`, and each thread fetches its instructions anew
};

// False where the kernel or a seccomp filter refuses; both sides then need real fences.
// A forked child inherits the registration, and repeating it is cheap.
bool register_membarrier(Barrier kind) noexcept;

// Registers first if need be. False if it was refused. Safe inside a hook.
[[nodiscard]] bool membarrier(Barrier kind) noexcept;

}  // namespace pinyard::os
