#pragma once

#include <pinyard/buffer.hpp>
#include <pinyard/result.hpp>

namespace pinyard::cuda {

// As DeviceDriver::copy(). May throw std::bad_alloc.
Result<void> copy_bytes(Buffer to, Buffer from);

// As pinyard::copy(), for a thread that has a current context, but the bytes may arrive only with
// finish_copies(). They arrive in the order of the calls.
Result<void> start_copy(Buffer to, Buffer from);
Result<void> finish_copies() noexcept;

}  // namespace pinyard::cuda
