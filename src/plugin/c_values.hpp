// Values that both the C interface and plug-ins exchange with the library.
#pragma once

#include <pinyard/c/base.h>
#include <pinyard/buffer.hpp>

namespace pinyard::c {

// For a status that is not PINYARD_OK; one that we do not know counts as Errc::system.
inline Errc errc_from(pinyard_status status) noexcept {
  return status != PINYARD_OK && status <= PINYARD_INTERRUPTED ? static_cast<Errc>(status)
                                                               : Errc::system;
}

inline pinyard_buffer to_c(Buffer buffer) noexcept {
  return {reinterpret_cast<void*>(buffer.address()), buffer.size(),
          static_cast<pinyard_memory>(buffer.memory()), buffer.device(),
          buffer.read_only() ? PINYARD_BUFFER_READ_ONLY : 0};
}

}  // namespace pinyard::c
