#include "share/berths.hpp"

#include <algorithm>

namespace pinyard::share {

void Berth::keep(Wire handle, Access access, Buffer buffer, component::Link& link,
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

void Berth::clear() noexcept {
  if (std::exchange(handle_size_, 0) == 0) return;
  kept_serial_.store(0, std::memory_order_relaxed);
  link_->unmap(hold_);
}

// An occupant that has not been recalled means that the Peer is still open, so taking the count
// back cannot end it.
void Berth::recall(std::atomic<std::uint64_t>& users) noexcept {
  for (;;) {
    std::uint64_t seen = 0;
    if (cell_->compare_exchange_strong(seen, occupied)) {
      clear();
      return cell_->store(0);
    }
    if ((seen & recalled) != 0) return;
    ++users;
    if (cell_->compare_exchange_strong(seen, seen | recalled)) return;
    --users;
  }
}

Berths::Berths(LeaseTable& leases) noexcept {
  for (std::size_t i = 0; i < berths_.size(); ++i) berths_[i].cell_ = &leases.berth_cell(i);
}

void Berths::recall(std::atomic<std::uint64_t>& users) noexcept {
  const std::lock_guard lock{mutex_};
  for (Berth& berth : berths_) berth.recall(users);
}

}  // namespace pinyard::share
