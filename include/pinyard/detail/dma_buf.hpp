// Lets header-only registrars reach the GPU's driver. Not part of the interface.
#pragma once

#include <cstddef>

#include <pinyard/buffer.hpp>
#include <pinyard/detail/export.hpp>
#include <pinyard/result.hpp>

namespace pinyard::detail {

struct DmaBuf {
  int descriptor = -1;     // the caller closes it
  std::size_t offset = 0;  // of the buffer's first byte
};

PINYARD_EXPORT Result<DmaBuf> export_dma_buf(const Buffer& buffer) noexcept;

}  // namespace pinyard::detail
