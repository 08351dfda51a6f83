// What a cache asks of a GPU's driver.
#pragma once

#include <pinyard/detail/untyped_cache.hpp>

#include "cache/request.hpp"

namespace pinyard::cache {

// Gives the request its allocation, buffer id and device, as the driver reports them now.
[[gnu::noinline]] Result<void> place_on_gpu(Request& request, const Buffer& buffer);

[[gnu::noinline]] Result<void> prepare_for_dma(const Request& request);

// What it takes to ask the driver about an entry, once the lock has been released.
struct GpuEntry {
  Buffer range;
  std::uint64_t stamp = 0;

  static GpuEntry of(const ranges::Entry& entry) noexcept {
    return {detail::registered_range(entry), ranges::cold(entry).stamp};
  }
  [[nodiscard]] bool was_freed() const noexcept;
};

}  // namespace pinyard::cache
