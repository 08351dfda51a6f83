// The metadata of a small pool whose members died in the midst of their work, and edits to them.
#pragma once

#include "fuzz/holdings.hpp"
#include "pool/format/metadata.hpp"

namespace pinyard::fuzz {

struct SamplePool {
  static constexpr std::string_view channel = "sample";

  // One of an older format has nothing that this format lacks.
  SamplePool(Heap heap, bool lock_held, std::uint32_t version);

  // Makes up to 7 changes, mostly where the library will look.
  void edit(std::span<std::byte> edited, Input& input) const;

  pool::Geometry geometry;
  std::size_t file_size;
  Bytes metadata;  // as large as a migrated file, since the extension follows the extent
  std::vector<Ticket> tickets;
  std::vector<std::size_t> words_in_use;  // offsets of those that differ from the two before
};

template <class T>
bool is_blank(std::span<T> entries) {
  const Wire bytes = std::as_bytes(entries);
  return bytes.empty() || (bytes.front() == std::byte{} &&
                           std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0);
}

// Whether something is written where an audit does not read, because that would make a sparse
// pool resident: past the high-water marks, inside spans, and in the state words of no block.
bool has_unread_damage(const pool::Metadata& metadata);

}  // namespace pinyard::fuzz
