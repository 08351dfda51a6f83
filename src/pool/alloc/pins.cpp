#include "pool/alloc/pins.hpp"

namespace pinyard::pool {

Range Pins::zones_of(Range pages) const noexcept {
  const Range inside = pages.intersection(extent_);
  if (inside.empty()) return {};
  const std::size_t size = membership_.metadata.geometry().zone_size();
  return {(inside.begin - extent_.begin) / size, divide_up(inside.end - extent_.begin, size)};
}

void Pins::pinned(Range pages) noexcept {
  const Range zones = zones_of(pages);
  bool fresh = false;
  for (std::size_t zone = zones.begin; zone < zones.end; ++zone) {
    if (counts_[zone]++ != 0) continue;
    membership_.member().pinned_zones[zone / 64].fetch_or(std::uint64_t{1} << zone % 64);
    fresh = true;
  }
  // We write our bits and then read `trimmer`; PinFreeze does the reverse. So a trim that missed
  // the bits is seen here, and waited out.
  if (!fresh) return;
  const Header& header = membership_.metadata.header();
  trimmer_ = header.trimmer.load();
  trim_lock_count_ = header.lock_count.get();
}

bool Pins::delays_pins() noexcept {
  const Header& header = membership_.metadata.header();
  return trimmer_ != 0 && header.trimmer.get() == trimmer_ &&
         header.lock_count.get() == trim_lock_count_ && membership_.is_alive(trimmer_);
}

void Pins::unpinned(Range pages) noexcept {
  const std::size_t size = membership_.metadata.geometry().zone_size();
  const Range zones = zones_of(pages);
  for (std::size_t zone = zones.begin; zone < zones.end; ++zone) {
    if (--counts_[zone] != 0) continue;
    membership_.metadata.note_freed(zone * size, size);  // Its free pages were spared until now.
    membership_.member().pinned_zones[zone / 64].fetch_and(~(std::uint64_t{1} << zone % 64));
  }
}

PinFreeze::PinFreeze(const Membership& membership) noexcept
    : header_(membership.metadata.header()) {
  header_.trimmer.store(membership.serial);
  const std::uint32_t members = std::min(header_.members_used.load(), member_limit);
  for (const Member& member : membership.metadata.all_members().first(members)) {
    std::bitset<zone_count> own;
    for (std::size_t word = 0; word < member.pinned_zones.size(); ++word) {
      own |= std::bitset<zone_count>{member.pinned_zones[word].load()} << 64 * word;
    }
    if (own.any() && membership.is_alive(member.serial.get())) zones_ |= own;
  }
}

}  // namespace pinyard::pool
