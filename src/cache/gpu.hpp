// What a cache asks of a GPU's driver.
#pragma once

#include "cache/request.hpp"

namespace pinyard::cache {

// Gives the request its allocation, buffer id and device, as the driver reports them now.
Result<void> place_on_gpu(Request& request, const Buffer& buffer);

Result<void> prepare_for_dma(const Request& request);

}  // namespace pinyard::cache
