#include <pinyard/message.hpp>

#include <algorithm>
#include <span>

#include "base/arithmetic.hpp"
#include "base/failure.hpp"
#include "os/pages.hpp"
#include "pool/format/layout.hpp"

namespace pinyard::pool {
namespace {

constexpr std::size_t largest_header = MiB;

// The last bytes of a message. They are stored in pool files, so they never change.
struct Trailer {
  static constexpr std::uint32_t mark_of_messages = 0x014d'5950;  // "PYM", and a version

  std::uint64_t payload_size = 0;
  std::uint32_t header_size = 0;
  std::uint32_t mark = mark_of_messages;

  [[nodiscard]] std::size_t header_offset() const noexcept {
    return align_up(payload_size, sizeof(Trailer));
  }
  [[nodiscard]] std::size_t block_size() const noexcept {
    return header_offset() + align_up(header_size, sizeof(Trailer)) + sizeof(Trailer);
  }
};

Buffer trailer_of(Buffer block) noexcept {
  return *block.slice(block.size() - sizeof(Trailer), sizeof(Trailer));
}

}  // namespace
}  // namespace pinyard::pool

namespace pinyard {

Result<Block> allocate_message(Pool& pool, const MessageOptions& options) noexcept {
  if (options.header_size > pool::largest_header) {
    return fail(Errc::invalid, "a header has at most ", Size{pool::largest_header}, ", not ",
                options.header_size, " bytes; put the rest in the payload");
  }
  if (options.payload_size > pool::largest_pool) {
    return fail(Errc::invalid, "the payload of ", options.payload_size,
                " bytes is more than any pool holds (", Size{pool::largest_pool}, ")");
  }
  const pool::Trailer trailer{options.payload_size,
                              static_cast<std::uint32_t>(options.header_size)};
  const bool wants_page = options.alignment == 0 && options.payload_size != 0;
  const std::size_t alignment = wants_page ? os::page_size() : options.alignment;
  Result<Block> block = options.wait.count() > 0
                            ? pool.allocate(trailer.block_size(), alignment, options.wait)
                            : pool.allocate(trailer.block_size(), alignment);
  PINYARD_TRY(block);
  PINYARD_TRY(copy(pool::trailer_of(block->buffer()), std::span{&trailer, 1}));
  return block;
}

Result<MessageParts> message_parts(const Block& block) noexcept {
  if (!block) return MessageParts{};
  const Buffer whole = block.buffer();
  pool::Trailer trailer{.mark = 0};
  if (whole.size() >= sizeof trailer) {
    PINYARD_TRY(copy(std::span{&trailer, 1}, pool::trailer_of(whole)));
  }
  if (trailer.mark != pool::Trailer::mark_of_messages || trailer.payload_size > whole.size() ||
      trailer.block_size() != whole.size()) {
    return fail(Errc::invalid, "this block of ", whole.size(), " bytes has no header: ",
                "allocate_message() did not make it, or it was resized or overwritten");
  }
  return MessageParts{*whole.slice(trailer.header_offset(), trailer.header_size),
                      *whole.slice(0, trailer.payload_size)};
}

}  // namespace pinyard
