#include "share/peer/mapping_cache.hpp"

#include <algorithm>

namespace pinyard::share {

void CachedMapping::keep(Wire handle, Access access, Buffer buffer, component::Link& link,
                         void* hold) noexcept {
  clear();
  std::ranges::copy(handle, handle_.begin());
  handle_size_ = handle.size();
  access_ = access;
  buffer_ = buffer;
  link_ = &link;
  hold_ = hold;
  kept_serial_.store(Handle::unchecked_id(handle).serial, std::memory_order_relaxed);
}

void CachedMapping::clear() noexcept {
  if (std::exchange(handle_size_, 0) == 0) return;
  kept_serial_.store(0, std::memory_order_relaxed);
  link_->unmap(hold_);
}

// An entry in use with no flush pending means that the Peer is still open, so taking the count back
// cannot end it.
void CachedMapping::flush(std::atomic<std::uint64_t>& users) noexcept {
  for (;;) {
    std::uint64_t seen = 0;
    if (cell_->compare_exchange_strong(seen, occupied)) {
      clear();
      return cell_->store(0);
    }
    if ((seen & flush_pending) != 0) return;
    ++users;
    if (cell_->compare_exchange_strong(seen, seen | flush_pending)) return;
    --users;
  }
}

MappingCache::MappingCache(LeaseTable& leases) noexcept {
  for (std::size_t i = 0; i < mappings_.size(); ++i)
    mappings_[i].cell_ = &leases.cached_mapping_cell(i);
}

void MappingCache::flush(std::atomic<std::uint64_t>& users) noexcept {
  const std::lock_guard lock{mutex_};
  for (CachedMapping& cached : mappings_) cached.flush(users);
}

}  // namespace pinyard::share
