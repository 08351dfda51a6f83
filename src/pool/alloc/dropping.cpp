#include "pool/alloc/dropping.hpp"

#include "pool/format/spans.hpp"
#include "pool/member/critical_section.hpp"
#include "pool/recovery/channels.hpp"

namespace pinyard::pool {
namespace {

// Judged by the oldest message of each, so that the cost does not grow with a backlog.
const Ring* fullest_of(std::span<const Ring* const> rings) noexcept {
  const Ring* fullest = nullptr;
  std::size_t most = 0;
  for (const Ring* ring : rings) {
    const std::optional<Ring::Entry> oldest = ring->front();
    if (!oldest || !ring->is_current()) continue;
    const std::size_t bytes = ring->length() * (ring->load_of(*oldest).room + 1);
    if (std::exchange(most, std::max(most, bytes)) < bytes) fullest = ring;
  }
  return fullest;
}

}  // namespace

std::size_t drop_message(Core& core, const Ring& ring, Ring::Entry entry) noexcept {
  const CriticalSection until_freed;
  std::size_t bytes = 0;
  const bool won = ring.discard(entry, core.membership().id, [&](const MessageBlock& part) {
    bytes += part.location.room;
    core.make_block(part.location, part.state).reset();
  });
  if (won) ring.channel().dropped.fetch_add(1);
  return bytes;
}

DroppingChannel::DroppingChannel(Core& core, const Ring& ring) : ends_(core.ends), ring_(ring) {
  const Lock lock{ends_.mutex};
  ends_.dropping.push_back(&ring_);
}

DroppingChannel::~DroppingChannel() {
  const CriticalSection section;
  const Lock lock{ends_.mutex};
  std::erase(ends_.dropping, &ring_);
}

bool drop_for_room(Core& core, std::size_t size) noexcept {
  const CriticalSection section;
  const Lock lock{core.ends.mutex};
  const Geometry& geometry = core.metadata().geometry();
  const std::size_t free = geometry.bytes(Spans{core.metadata()}.free_units());
  const std::size_t missing = std::max<std::size_t>(size - std::min(size, free), 1);
  std::size_t waiting = 0;
  for (const Ring* ring : core.ends.dropping) {
    if (waiting < size && ring->is_current()) waiting += ring->load(size - waiting).room;
  }
  if (waiting < missing) return false;

  bool has_dropped = false;
  for (std::size_t freed = 0; freed < std::min(size, waiting); has_dropped = true) {
    const Ring* const ring = fullest_of(core.ends.dropping);
    if (ring == nullptr) break;
    const std::optional<Ring::Entry> oldest = ring->front();
    if (oldest && ring->is_current()) freed += drop_message(core, *ring, *oldest);
    wake_senders(ring->channel());
  }
  return has_dropped;
}

}  // namespace pinyard::pool
