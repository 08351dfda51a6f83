// Dropping the oldest messages of channels, for senders that asked for that.
#pragma once

#include <cstddef>

#include "pool/alloc/core.hpp"
#include "pool/format/ring.hpp"

namespace pinyard::pool {

// Frees the message unless another taker was first, and returns the room that it took. The member
// has a handle.
std::size_t drop_message(Core& core, const Ring& ring, Ring::Entry entry) noexcept;

// While it lasts, a full pool makes room for this member's allocations from this channel.
class DroppingChannel {
 public:
  DroppingChannel(Core& core, const Ring& ring);
  DroppingChannel(const DroppingChannel&) = delete;
  DroppingChannel& operator=(const DroppingChannel&) = delete;
  ~DroppingChannel();

 private:
  OpenEnds& ends_;
  const Ring& ring_;
};

// Without the pool's lock. Drops at least `size` bytes from those channels, or all that they have.
// False if it drops nothing, as when even all of them and the free space would be too little.
bool drop_for_room(Core& core, std::size_t size) noexcept;

}  // namespace pinyard::pool
