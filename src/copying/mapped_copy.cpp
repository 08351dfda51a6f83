#include "copying/mapped_copy.hpp"

#include <algorithm>
#include <cstring>
#include <memory>

#include "base/arithmetic.hpp"
#include "copying/fence.hpp"
#include "copying/stream.hpp"
#include "settings/share.hpp"

namespace pinyard::copying {
namespace {

using component::Direction;

// One transfer. Its calls are false once the export has ended.
template <Direction direction>
class Copier {
 public:
  Copier(const MappedExport& exported, std::size_t total) noexcept
      : exported_{exported},
        fence_{reads ? component::WriteFence{} : exported.owner.fence(exported.id)},
        origin_{exported.origin},
        chunk_{settings::copy_chunk_size.get()},
        streams_{total >= settings::copy_stream_from.get()} {}

  // Loads run ahead once they have the first line. Stores wait in a short queue, so they need more.
  [[gnu::always_inline]] void prefetch(std::size_t offset, std::size_t size) const noexcept {
    const auto* const row = reinterpret_cast<const std::byte*>(origin_ + offset);
    __builtin_prefetch(row, reads ? 0 : 1);
    if (reads || size < 4 * cache_line) return;
    for (std::size_t line = 1; line < 4; ++line) __builtin_prefetch(row + line * cache_line, 1);
  }

  [[gnu::always_inline]] bool row(std::size_t offset, std::uintptr_t local,
                                  std::size_t size) const noexcept {
    auto* const to = reinterpret_cast<std::byte*>(reads ? local : origin_ + offset);
    const auto* const from = reinterpret_cast<const std::byte*>(reads ? origin_ + offset : local);
    if (size < shortest_streamed || (size <= chunk_ && !streams_)) [[likely]] {
      return plain(to, from, size);
    }
    return Copier{*this}.in_chunks(to, from, size);  // a copy, so that this one stays in registers
  }

  // The processor's own prefetcher cannot know where the next row starts.
  [[gnu::always_inline]] bool rows(const Piece& piece, std::size_t ahead) const noexcept {
    const std::size_t size = piece.local.size();
    const std::size_t there = component::remote_stride(piece);
    const std::size_t here = component::local_stride(piece);
    if (size == 0 || piece.count == 0) return true;
    if (there == size && here == size) {
      return row(piece.offset, piece.local.address(), size * piece.count);
    }
    for (std::size_t i = 0; i < piece.count; ++i) {
      prefetch(piece.offset + (i + ahead) * there, size);
      if (!row(piece.offset + i * there, piece.local.address() + i * here, size)) return false;
    }
    return true;
  }

 private:
  static constexpr bool reads = direction == Direction::read;

  [[gnu::always_inline]] bool plain(std::byte* to, const std::byte* from,
                                    std::size_t size) const noexcept {
    if constexpr (!reads) return fenced_copy(fence_, to, from, size);
    std::memcpy(to, from, size);
    return true;
  }

  bool streamed(std::byte* to, const std::byte* from, std::size_t size) const noexcept {
    if constexpr (reads) {
      stream(to, from, size);
      return true;
    }
    const auto [head, tail] = whole_lines(to, size);
    return plain(to, from, head) && fenced_stream(fence_, to + head, from + head, tail - head) &&
           (tail == size || plain(to + tail, from + tail, size - tail));
  }

  [[gnu::noinline]] bool in_chunks(std::byte* to, const std::byte* from,
                                   std::size_t size) const noexcept {
    for (std::size_t done = 0; done < size; done += chunk_) {
      if (done != 0 && !exported_.owner.is_live(exported_.id)) return false;
      const std::size_t part = std::min(chunk_, size - done);
      if (!(streams_ && part >= shortest_streamed ? streamed(to + done, from + done, part)
                                                  : plain(to + done, from + done, part))) {
        return false;
      }
    }
    return true;
  }

  const MappedExport& exported_;
  const component::WriteFence fence_;
  const std::uintptr_t origin_;
  const std::size_t chunk_;
  const bool streams_;
};

template <Direction direction>
bool copy_pieces(const MappedExport& exported, const component::List& list) noexcept {
  const Copier<direction> copier{exported, list.bytes};
  // About as many rows as are copied while one line comes from memory.
  const std::size_t ahead = list.pieces.front().local.size() <= 1 * KiB ? 8 : 1;
  const Piece* piece = list.pieces.data();
  if (list.plain && list.pieces.size() > ahead) {
    for (const Piece& later : list.pieces.subspan(ahead)) {
      copier.prefetch(later.offset, later.local.size());
      if (!copier.row(piece->offset, piece->local.address(), piece->local.size())) return false;
      ++piece;
    }
  }
  for (const Piece* const end = std::to_address(list.pieces.end()); piece != end; ++piece) {
    if (piece + 1 != end) copier.prefetch(piece[1].offset, piece[1].local.size());
    if (!copier.rows(*piece, ahead)) return false;
  }
  return true;
}

}  // namespace

Error export_ended() noexcept {
  return Error::literal(Errc::stale, "the export ended during the transfer");
}

Error hole_after(std::size_t done, std::size_t size) noexcept {
  return fail_native(Errc::invalid, EFAULT,
                     "a page of the buffer is unmapped or protected: copied ", done, " of ", size,
                     " bytes");
}

Result<void> copy_range(Direction direction, const MappedExport& exported, std::size_t offset,
                        const Buffer& local) noexcept {
  const std::size_t size = local.size();
  if (direction == Direction::read
          ? Copier<Direction::read>{exported, size}.row(offset, local.address(), size)
          : Copier<Direction::write>{exported, size}.row(offset, local.address(), size)) {
    return {};
  }
  return export_ended();
}

Result<void> copy_list(Direction direction, const MappedExport& exported,
                       const component::List& list) noexcept {
  if (direction == Direction::read ? copy_pieces<Direction::read>(exported, list)
                                   : copy_pieces<Direction::write>(exported, list)) {
    return {};
  }
  return export_ended();
}

}  // namespace pinyard::copying
