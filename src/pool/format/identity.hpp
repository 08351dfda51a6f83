// Writing a new pool's metadata, and deciding whether some bytes are a pool.
#pragma once

#include "pool/backing/storage.hpp"
#include "pool/format/metadata.hpp"

namespace pinyard::pool {

// The metadata is zeroes before this.
void format(const Metadata& metadata, std::uint16_t flags) noexcept;

// Reads only the identity. corrupt: not a pool, cut or overwritten. unsupported: a newer format.
Result<Metadata> read_metadata(const Storage& storage) noexcept;

}  // namespace pinyard::pool
