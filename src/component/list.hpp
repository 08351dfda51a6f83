// A list of pieces that has been checked against its loan, and the rows that it consists of.
#pragma once

#include <algorithm>
#include <span>

#include <pinyard/share.hpp>

#include "base/failure.hpp"
#include "base/range.hpp"

namespace pinyard::component {

enum class Direction : std::uint8_t { read, write };

struct List {
  std::span<const Piece> pieces;  // some may be empty
  Range hull;                     // of the offsets of all its bytes
  std::size_t bytes = 0;
  bool plain = false;   // on_host, and each piece is one row with an address
  bool on_host = true;  // every local buffer is host memory
};

constexpr std::size_t remote_stride(const Piece& piece) noexcept {
  return piece.stride != 0 ? piece.stride : piece.local.size();
}
constexpr std::size_t local_stride(const Piece& piece) noexcept {
  return piece.local_stride != 0 ? piece.local_stride : piece.local.size();
}

struct Row {
  std::size_t offset = 0;
  Buffer local;
};

// A place in a checked list. It passes over empty pieces.
class RowCursor {
 public:
  RowCursor() noexcept = default;
  explicit RowCursor(std::span<const Piece> pieces) noexcept : rest_{pieces} { skip_empty(); }

  bool done() const noexcept { return rest_.empty(); }

  // The rest of the current row, or `most` bytes of it. Rows that touch on both sides count as one.
  Row take(std::size_t most = SIZE_MAX) noexcept {
    const Piece& piece = rest_.front();
    const Buffer& first = piece.local;
    const bool dense = remote_stride(piece) == first.size() && local_stride(piece) == first.size();
    const std::size_t length = dense ? first.size() * piece.count : first.size();
    const std::size_t size = std::min(most, length - within_);
    const Row row{piece.offset + row_ * remote_stride(piece) + within_,
                  {first.memory(), first.address() + row_ * local_stride(piece) + within_, size,
                   first.device()}};
    within_ += size;
    if (within_ < length) return row;
    within_ = 0;
    if (!dense && ++row_ < piece.count) return row;
    row_ = 0;
    rest_ = rest_.subspan(1);
    skip_empty();
    return row;
  }

  void skip(std::size_t bytes) noexcept {
    while (bytes != 0) bytes -= take(bytes).local.size();
  }

 private:
  void skip_empty() noexcept {
    while (!done() && (rest_.front().count == 0 || rest_.front().local.size() == 0)) {
      rest_ = rest_.subspan(1);
    }
  }

  std::span<const Piece> rest_;
  std::size_t row_ = 0;
  std::size_t within_ = 0;
};

// Stops at the first row for which `action(row)` fails.
template <class Action>
Result<void> for_each_row(const List& list, Action action) {
  for (RowCursor rows{list.pieces}; !rows.done();) PINYARD_TRY(action(rows.take()));
  return {};
}

}  // namespace pinyard::component
