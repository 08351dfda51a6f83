// Memory that one process makes and another maps.
#pragma once

#include "os/descriptor.hpp"
#include "os/mapping.hpp"

namespace pinyard::share {

// Maps a memfd that a peer sent. corrupt unless it has `size` bytes and can never shrink, so that
// no access raises SIGBUS.
Result<os::Mapping> map_sealed(int file, std::size_t size, int protection) noexcept;

}  // namespace pinyard::share
