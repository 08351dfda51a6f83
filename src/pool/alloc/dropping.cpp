#include "pool/alloc/dropping.hpp"

namespace pinyard::pool {

std::size_t drop_message(Core& core, const Ring& ring, Ring::Entry entry) noexcept {
  std::size_t bytes = 0;
  const bool won = ring.discard(entry, core.membership().id, [&](const Part& part) {
    bytes += part.size();
    core.make_block(part.location, part.state).reset();
  });
  if (won) ring.channel().dropped.fetch_add(1);
  return bytes;
}

}  // namespace pinyard::pool
