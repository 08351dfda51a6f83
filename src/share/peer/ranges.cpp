#include "share/peer/ranges.hpp"

namespace pinyard::share {
namespace {

using component::Direction;

// From the first byte of the first row to the end of the last, or more than any buffer has.
std::size_t extent_of(const Piece& piece, std::size_t stride) noexcept {
  if (piece.count == 0 || piece.local.size() == 0) return 0;
  const std::size_t last = checked_multiply(piece.count - 1, stride).value_or(SIZE_MAX);
  return checked_add(last, piece.local.size()).value_or(SIZE_MAX);
}

// The usual list, checked with no branch for each piece: single rows of host memory, with numbers
// so small that no sum overflows. Empty for any other, which may still be good.
template <Direction direction>
std::optional<component::List> as_plain_list(std::span<const Piece> pieces,
                                             const Buffer& exported) noexcept {
  Range hull{UINTPTR_MAX, 0};
  std::size_t total = 0;
  std::uint64_t counts = 0;
  std::uint64_t places = 0;
  std::uint64_t sizes = 0;
  std::uint8_t kinds = 0;
  for (const Piece& piece : pieces) {
    counts |= piece.count - 1;
    places |= piece.offset | (piece.local.address() - 1);
    sizes |= piece.local.size();
    kinds |= static_cast<std::uint8_t>(piece.local.memory());
    if (direction == Direction::read) kinds |= static_cast<std::uint8_t>(piece.local.read_only());
    total += piece.local.size();
    hull = hull.hull({piece.offset, piece.offset + piece.local.size()});
  }
  if (counts != 0 || kinds != 0 || places >> 62U != 0 || sizes > INT64_MAX / max_pieces ||
      hull.end > exported.size()) {
    return std::nullopt;
  }
  return component::List{.pieces = pieces, .hull = hull, .bytes = total, .plain = true};
}

[[gnu::cold]] Error in_piece(std::ptrdiff_t index, const Error& cause) noexcept {
  return with_context(cause, "piece ", index);
}

}  // namespace

Error outside(std::size_t offset, std::size_t size, Buffer exported) noexcept {
  if (component::is_all_memory(exported)) {
    return fail(Errc::invalid, size, " bytes at ", Hex{offset},
                " lie outside any process's memory");
  }
  return fail(Errc::invalid, size, " bytes at offset ", offset,
              " lie outside the shared buffer of ", exported.size(), " bytes");
}

Error why_unusable(Direction direction, Buffer local, std::size_t extent) noexcept {
  if (direction == Direction::read && local.read_only()) {
    return Error::literal(Errc::denied, "cannot read into a read-only buffer");
  }
  return checked_range({local.memory(), local.address(), extent}).error();
}

Result<component::List> check_list(Direction direction, std::span<const Piece> pieces,
                                   const Buffer& exported) noexcept {
  if (pieces.size() > max_pieces) {
    return fail(Errc::invalid, "a list has ", pieces.size(), " pieces, and the limit is ",
                max_pieces);
  }
  if (const auto plain = direction == Direction::read
                             ? as_plain_list<Direction::read>(pieces, exported)
                             : as_plain_list<Direction::write>(pieces, exported)) {
    return *plain;
  }
  Range hull{UINTPTR_MAX, 0};
  std::size_t total = 0;
  bool on_host = true;
  for (const Piece& piece : pieces) {
    std::size_t bytes = piece.local.size();
    std::size_t there = bytes;
    std::size_t here = bytes;
    if (piece.count != 1) [[unlikely]] {
      bytes = checked_multiply(bytes, piece.count).value_or(SIZE_MAX);
      there = extent_of(piece, component::remote_stride(piece));
      here = extent_of(piece, component::local_stride(piece));
    }
    if (!fits(piece.offset, there, exported.size())) [[unlikely]] {
      return in_piece(&piece - pieces.data(), outside(piece.offset, there, exported));
    }
    if (bytes == 0) continue;
    if (!is_usable(direction, piece.local, here)) [[unlikely]] {
      return in_piece(&piece - pieces.data(), why_unusable(direction, piece.local, here));
    }
    if (!fits(total, bytes, INT64_MAX)) [[unlikely]] {
      return Error::literal(Errc::invalid, "the list's sizes overflow when they are added");
    }
    total += bytes;
    hull = hull.hull({piece.offset, piece.offset + there});
    on_host = on_host && piece.local.memory() == Memory::host;
  }
  return component::List{.pieces = pieces, .hull = hull, .bytes = total, .on_host = on_host};
}

}  // namespace pinyard::share
