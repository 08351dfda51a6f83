#include "pool/format/identity.hpp"

#include <cstring>

#include "base/failure.hpp"
#include "base/wire.hpp"
#include "os/identity.hpp"
#include "pool/format/slabs.hpp"

namespace pinyard::pool {
namespace {

std::uint64_t checksum_of(const Identity& identity) noexcept {
  return checksum(std::as_bytes(std::span{&identity, 1}).first(offsetof(Identity, checksum)));
}

// A death in raise_version() leaves the checksum of an older format.
bool has_sound_checksum(Identity identity) noexcept {
  for (; identity.version != 0; --identity.version) {
    if (identity.checksum == checksum_of(identity)) return true;
  }
  return false;
}

bool has_sound_fields(const Identity& identity) noexcept {
  return has_sound_checksum(identity) && identity.heap >= static_cast<int>(Heap::slab) &&
         identity.heap <= static_cast<int>(Heap::bump) && identity.capacity - 1 < largest_pool &&
         identity.capacity % (1U << slab_unit_shift) == 0;
}

}  // namespace

void format(const Metadata& metadata, std::uint16_t flags) noexcept {
  Spans spans{metadata};
  spans.format();
  Slabs{spans}.reindex();
  Identity identity{.magic = format_magic,
                    .version = format_version,
                    .heap = static_cast<std::uint16_t>(metadata.geometry().heap),
                    .flags = flags,
                    .capacity = metadata.geometry().capacity(),
                    .id = {os::random_word(), os::random_word()},
                    .secret = {os::random_word(), os::random_word()}};
  identity.checksum = checksum_of(identity);
  metadata.header().identity = identity;
}

void raise_version(Identity& identity) noexcept {
  std::atomic_ref{identity.version}.store(format_version);
  std::atomic_ref{identity.checksum}.store(checksum_of(identity));
}

Result<Metadata> read_live_metadata(const os::Mapping& file) noexcept {
  Identity identity{};
  std::memcpy(&identity, file.data(), sizeof identity);  // A mapping has a page at least.
  if (identity.magic == format_magic && identity.version == format_version &&
      has_sound_fields(identity)) {
    const Geometry geometry{identity.capacity, static_cast<Heap>(identity.heap)};
    if (geometry.file_size() <= file.size()) return Metadata{file.data(), geometry};
  }
  return fail(Errc::corrupt, "the owner's file is no pool of format ", format_version);
}

Result<StoredPool> read_metadata(const Storage& storage) noexcept {
  // The file may have been cut since it was mapped.
  const Result<std::size_t> on_file = os::file_size(storage.descriptor());
  PINYARD_TRY(on_file);
  const std::size_t size = std::min(*on_file, storage.size());
  Identity identity{};
  std::memcpy(&identity, storage.base(), std::min(sizeof identity, size));
  if (identity.magic != format_magic) {
    return fail(Errc::corrupt, "not a pool: it does not begin with pinyard's magic number");
  }
  if (size < sizeof identity) {
    return fail(Errc::corrupt, "the pool was truncated to ", Size{size});
  }
  if (identity.version > format_version) {
    return fail(Errc::unsupported, "the pool has format version ", identity.version,
                ", and this pinyard knows versions up to ", format_version, "; use a newer one");
  }
  if (!has_sound_fields(identity)) return fail(Errc::corrupt, "the pool's header was overwritten");
  const Geometry geometry{identity.capacity, static_cast<Heap>(identity.heap)};
  const std::size_t needed = geometry.file_size_of_format(identity.version);
  if (size < needed) {
    return fail(Errc::corrupt, "the pool was truncated: it has ", size, " of its ", needed,
                " bytes");
  }
  const Metadata metadata{storage.base(), geometry};
  if (identity.version == format_version) return StoredPool{metadata, identity.version};
  auto blank = os::Mapping::create({.size = geometry.extension_size, .protection = PROT_READ});
  PINYARD_TRY(blank);
  return StoredPool{metadata.of_format(identity.version, blank->data()), identity.version,
                    std::move(*blank)};
}

}  // namespace pinyard::pool
