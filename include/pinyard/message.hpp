// A small header beside an aligned payload, in one Block. They are sent, given, cloned and freed as
// one, so no death can part them.
#pragma once

#include <chrono>
#include <cstddef>

#include <pinyard/pool.hpp>

namespace pinyard {

// Either size may be 0.
struct MessageOptions {
  std::size_t header_size = 0;  // up to 1 MiB
  std::size_t payload_size = 0;
  std::size_t alignment = 0;           // of the payload; 0: a page
  std::chrono::nanoseconds wait = {};  // for room in the pool
};

// They point into the Block. The header is aligned to 16 bytes.
struct MessageParts {
  Buffer header;
  Buffer payload;
};

// The block begins with the payload. The header and 16 bytes that give both sizes follow it.
PINYARD_EXPORT Result<Block> allocate_message(Pool& pool, const MessageOptions& options) noexcept;

// Both are empty for an empty Block. invalid: allocate_message() did not make it, or it was
// resized.
PINYARD_EXPORT Result<MessageParts> message_parts(const Block& block) noexcept;

}  // namespace pinyard
