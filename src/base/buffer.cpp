#include <pinyard/buffer.hpp>

#include "base/failure.hpp"

namespace pinyard {

std::string_view to_string(Memory memory) noexcept {
  switch (memory) {
    case Memory::host: return "host";
    case Memory::mmio: return "mmio";
    case Memory::cuda: return "cuda";
    case Memory::cuda_managed: return "cuda_managed";
  }
  return "unknown";
}

Error Buffer::outside(std::size_t offset, std::size_t size) const noexcept {
  return fail(Errc::invalid, size, " bytes at offset ", offset, " lie outside a buffer of ", size_,
              " bytes");
}

void Buffer::stop_on_access(Buffer buffer) noexcept {
  if (buffer.addressable()) die("writable_bytes() on a read-only buffer at ", Hex{buffer.address_});
  die("plain access to ", to_string(buffer.memory_), " memory at ", Hex{buffer.address_},
      "; use pinyard::copy");
}

}  // namespace pinyard
