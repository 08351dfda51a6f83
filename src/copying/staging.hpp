// Copies between two sides that cannot reach each other, but can each reach host memory.
#pragma once

#include <algorithm>
#include <memory>

#include <pinyard/buffer.hpp>

#include "base/arithmetic.hpp"
#include "base/failure.hpp"

namespace pinyard::copying {

// For each part of `size` bytes, calls `fill(offset, stage)` and then `drain(offset, stage)`.
// Going `backwards` lets the target overlap the source from above. May throw std::bad_alloc.
template <class Fill, class Drain>
Result<void> through_staging(std::size_t size, Fill fill, Drain drain, bool backwards = false) {
  const std::size_t most = std::min(size, 1 * MiB);
  const auto staging = std::make_unique_for_overwrite<std::byte[]>(most);
  for (std::size_t done = 0; done < size; done += most) {
    const Buffer stage{staging.get(), std::min(size - done, most)};
    const std::size_t offset = backwards ? size - done - stage.size() : done;
    PINYARD_TRY(fill(offset, stage));
    PINYARD_TRY(drain(offset, stage));
  }
  return {};
}

}  // namespace pinyard::copying
