#include "pool/alloc/dropping.hpp"

#include "pool/format/spans.hpp"
#include "pool/member/critical_section.hpp"
#include "pool/recovery/channels.hpp"

namespace pinyard::pool {
namespace {

// The room of all but the newest `kept` messages. It is judged by the oldest, so that the cost does
// not grow with a backlog.
std::size_t room_beyond(const Ring& ring, std::size_t kept) noexcept {
  const std::optional<Ring::Entry> oldest = ring.front();
  const std::size_t length = ring.length();
  if (!oldest || length <= kept || !ring.is_current()) return 0;
  return (length - kept) * std::max<std::size_t>(ring.load_of(*oldest).room, 1);
}

const Ring* fullest_of(std::span<const Ring* const> rings) noexcept {
  const Ring* fullest = nullptr;
  std::size_t most = 0;
  for (const Ring* ring : rings) {
    const std::size_t room = room_beyond(*ring, 0);
    if (std::exchange(most, std::max(most, room)) < room) fullest = ring;
  }
  return fullest;
}

bool has_clone(const Metadata& metadata, Ring::Entry entry) noexcept {
  bool found = false;
  for_each_part(metadata, entry.offset, [&](const MessageBlock& part) {
    found = found || part.location.reference != no_reference;
  });
  return found;
}

// A sender sets its flag before it sends, so this holds for the entries that were read before.
bool has_only_dropping_senders(const Ring& ring) noexcept {
  return ring.channel().had_dropping_sender.get() != 0 &&
         ring.channel().had_patient_sender.get() == 0 && ring.use().is_open();
}

std::optional<std::uint32_t> fullest_of_others(const Metadata& metadata,
                                               std::span<const Ring* const> own) noexcept {
  std::optional<std::uint32_t> fullest;
  std::size_t most = 0;
  for (std::uint32_t index = 0; index < metadata.channels_used(); ++index) {
    const Ring ring{metadata, index};
    if (!has_only_dropping_senders(ring) || std::ranges::count(own, index, &Ring::index) != 0) {
      continue;
    }
    const std::size_t room = room_beyond(ring, 1);
    if (std::exchange(most, std::max(most, room)) < room) fullest = index;
  }
  return fullest;
}

}  // namespace

std::size_t drop_message(Core& core, const Ring& ring, Ring::Entry entry) noexcept {
  const CriticalSection until_freed;
  std::size_t bytes = 0;
  const bool won = ring.discard(entry, core.membership().id, [&](const MessageBlock& part) {
    bytes += part.location.room;
    core.free_block(part.location);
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
  const std::optional<Handle> handle = Handle::if_any_left(core);
  if (!handle) return false;
  const CriticalSection section;
  const Lock lock{core.ends.mutex};
  const Geometry& geometry = core.metadata().geometry();
  const std::size_t free = geometry.bytes(Spans{core.metadata()}.free_units());
  const std::size_t missing = std::max<std::size_t>(size - std::min(size, free), 1);
  const std::span<const Ring* const> own = core.ends.dropping;
  std::optional<Ring> other;
  if (const Ring* const ring = fullest_of(own); ring == nullptr || room_beyond(*ring, 1) < size) {
    if (const auto index = fullest_of_others(core.metadata(), own)) {
      other.emplace(core.metadata(), *index);
    }
  }
  std::size_t waiting = other ? room_beyond(*other, 1) : 0;
  for (const Ring* ring : own) {
    if (waiting < size && ring->is_current()) waiting += ring->load(size - waiting).room;
  }
  if (waiting < missing) return false;

  bool has_dropped = false;
  for (std::size_t freed = 0; freed < std::min(size, waiting); has_dropped = true) {
    const bool is_other = other && other->length() > 1;
    const Ring* const ring = is_other ? &*other : fullest_of(own);
    if (ring == nullptr) break;
    const std::optional<Ring::Entry> oldest = ring->front();
    if (!ring->is_current() || (is_other && !has_only_dropping_senders(*ring))) return true;
    if (oldest) freed += drop_message(core, *ring, *oldest);
    wake_senders(ring->channel());
  }
  return has_dropped;
}

bool drop_for_reference(Core& core) noexcept {
  const CriticalSection section;
  const Lock lock{core.ends.mutex};
  const Ring* longest = nullptr;
  Ring::Entry oldest{};
  for (const Ring* ring : core.ends.dropping) {
    const std::optional<Ring::Entry> entry = ring->front();
    if (!entry || !ring->is_current() || !has_clone(core.metadata(), *entry)) continue;
    if (longest != nullptr && longest->length() >= ring->length()) continue;
    longest = ring;
    oldest = *entry;
  }
  if (longest == nullptr) return false;
  drop_message(core, *longest, oldest);
  wake_senders(longest->channel());
  return true;
}

}  // namespace pinyard::pool
