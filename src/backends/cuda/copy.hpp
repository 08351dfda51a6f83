#pragma once

#include <pinyard/buffer.hpp>
#include <pinyard/result.hpp>

namespace pinyard::cuda {

// As DeviceDriver::copy(). May throw std::bad_alloc.
Result<void> copy_bytes(Buffer to, Buffer from);

}  // namespace pinyard::cuda
