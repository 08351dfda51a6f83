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
// Before it takes their newest messages, it turns to another channel whose senders all asked to
// drop, and leaves that its newest: otherwise the first such sender would keep all of the pool.
// False if it drops nothing, as when all that and the free space would be too little.
bool drop_for_room(Core& core, std::size_t size) noexcept;

// The same when the pool's references are used up: drops one message that has a clone.
bool drop_for_reference(Core& core) noexcept;

}  // namespace pinyard::pool
