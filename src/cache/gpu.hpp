// What a cache asks of a GPU's driver.
#pragma once

#include "cache/request.hpp"

namespace pinyard::cache {

// Gives the request its allocation, buffer id and device, as the driver reports them now.
[[gnu::noinline]] Result<void> place_on_gpu(Request& request, const Buffer& buffer);

[[gnu::noinline]] Result<void> prepare_for_dma(const Request& request);

// Whether the allocation of a held entry has gone.
bool was_freed(const ranges::Entry& entry) noexcept;

}  // namespace pinyard::cache
