#include "share/peer/mapping_cache.hpp"

#include <algorithm>

namespace pinyard::share {

void CachedMapping::keep(Wire handle, Access access, Buffer buffer, component::Link& link,
                         const component::Alias& alias) noexcept {
  alias.hazard.release();
  clear();
  std::ranges::copy(handle, handle_.begin());
  handle_size_ = static_cast<std::uint32_t>(handle.size());
  access_ = access;
  buffer_ = buffer;
  link_ = &link;
  hold_ = link.prolong(alias.hold);
  kept_serial_.store(Handle::unchecked_id(handle).serial, std::memory_order_relaxed);
}

component::Hazard CachedMapping::protect_anew() {
  const component::Hazard hazard = link_->protect(hold_, Range::of(buffer_));
  if (hazard.is_exact()) {
    last_hazard_ = hazard;
    hazard_value_ = hazard.value();
  }
  return hazard;
}

void CachedMapping::clear() noexcept {
  if (std::exchange(handle_size_, 0) == 0) return;
  kept_serial_.store(0, std::memory_order_relaxed);
  last_hazard_ = {};
  link_->unmap(hold_);
}

// `--users` cannot reach 0 here: an entry that is in use, with no flush pending, shows that the
// Peer is still open and has its own count.
void CachedMapping::flush(std::atomic<std::uint64_t>& users) noexcept {
  for (;;) {
    State seen = State::vacant;
    if (state_.compare_exchange_strong(seen, State::occupied)) {
      clear();
      return state_.store(State::vacant);
    }
    if (seen == State::flush_pending) return;
    ++users;
    if (state_.compare_exchange_strong(seen, State::flush_pending)) return;
    --users;
  }
}

MappingCache::~MappingCache() {
  for (const Group* group : groups_) delete group;
}

bool MappingCache::make_group(component::ExportId id) noexcept {
  const std::lock_guard lock{mutex_};
  if (group_of(id).load() != nullptr) return true;
  auto* const group = new (std::nothrow) Group;
  if (group == nullptr) return false;
  std::size_t index = align_down(id.slot % LeaseTable::cached_mapping_count, group_size);
  for (CachedMapping& entry : *group) entry.cell_ = &leases_.cached_mapping_cell(index++);
  group_of(id).store(group);
  return true;
}

void MappingCache::flush(std::atomic<std::uint64_t>& users) noexcept {
  const std::lock_guard lock{mutex_};
  for (Group* group : groups_) {
    if (group == nullptr) continue;
    for (CachedMapping& entry : *group) entry.flush(users);
  }
}

}  // namespace pinyard::share
