// Writing a new pool's metadata, and deciding whether some bytes are a pool.
#pragma once

#include "pool/backing/storage.hpp"
#include "pool/format/metadata.hpp"

namespace pinyard::pool {

// The metadata is zeroes before this.
void format(const Metadata& metadata, std::uint16_t flags) noexcept;

struct StoredPool {
  Metadata metadata;
  std::uint32_t version;
  os::Mapping blank_extension = {};  // stands in for the tables that an older format lacks

  [[nodiscard]] bool needs_migration() const noexcept { return version != format_version; }
};

// Reads only the identity. corrupt: not a pool, cut or overwritten. unsupported: a newer format.
Result<StoredPool> read_metadata(const Storage& storage) noexcept;

// For a borrower, which maps a pool that has a live member.
Result<Metadata> read_live_metadata(const os::Mapping& file) noexcept;

// The commit of a migration.
void raise_version(Identity& identity) noexcept;

}  // namespace pinyard::pool
