// What the mechanisms share when they copy.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>

#include "base/arithmetic.hpp"
#include "component/mechanism.hpp"
#include "settings/share.hpp"

namespace pinyard::copying {

[[gnu::cold]] Error owner_died() noexcept;
// The owner's buffer, or for some mechanisms the caller's, has an unmapped or protected page.
[[gnu::cold]] Error hole_after(std::size_t done, std::size_t size) noexcept;

// Calls `step(done, size)` for each chunk, and stops early if the owner dies.
template <class Step>
Result<void> in_chunks(const component::Remote& owner, std::size_t size, std::size_t chunk,
                       Step step) {
  for (std::size_t done = 0; size - done > chunk; done += chunk) {
    PINYARD_TRY(step(done, chunk));
    if (!owner.alive()) return owner_died();
  }
  const std::size_t last = size <= chunk ? 0 : (size - 1) / chunk * chunk;
  return step(last, size - last);
}

// Stores past the caches, where the processor can. Complete on return.
void stream_bytes(std::byte* to, const std::byte* from, std::size_t size) noexcept;

// Copies one chunk of a transfer of `total` bytes. A transfer too large for the caches would only
// evict its own source, and fetch each line of the target just to overwrite it.
inline void copy_chunk(std::byte* to, const std::byte* from, std::size_t size,
                       std::size_t total) noexcept {
  if (total < settings::copy_stream_from.get()) [[likely]] {
    std::memcpy(to, from, size);
  } else {
    stream_bytes(to, from, size);
  }
}

}  // namespace pinyard::copying
