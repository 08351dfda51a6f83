// An asymmetric fence: a light one and a heavy one together order like two full fences.
#pragma once

namespace pinyard::ranges {

// Whether a compiler barrier will do as the light fence. The answer never changes. Once a process
// has threads the first call takes milliseconds, so each store makes it at its creation.
bool light_fence_is_free() noexcept;

void light_fence() noexcept;
// False if the kernel now refuses every way of making one. Any thread may then hold anything.
[[nodiscard]] bool heavy_fence() noexcept;

}  // namespace pinyard::ranges
