// Finding a channel by name, and who is at its ends.
#pragma once

#include <cstdint>
#include <string_view>

#include "base/deadline.hpp"
#include "pool/format/ring.hpp"
#include "pool/member/event_count.hpp"
#include "pool/member/pool_lock.hpp"

namespace pinyard::pool {

// Makes the channel if it is new. It stays that name's until the lock is let go, and after that for
// as long as it has a live end or a block.
Result<std::uint32_t> find_channel(PoolLock& lock, std::string_view name) noexcept;

Result<void> check_channel_name(std::string_view name) noexcept;

// Stops counting at `enough`.
unsigned count_live_senders(const Metadata& metadata, int file, const Channel& channel,
                            unsigned enough) noexcept;

// Empty, and every sender there has been has closed or died.
bool has_ended(const Membership& membership, const Ring& ring) noexcept;

// Spins for about the time that a sleep and a wake would take.
template <class Ready>
bool spin_until(const Deadline& deadline, int pauses, Ready&& ready) noexcept {
  const Deadline end{
      std::min<std::chrono::nanoseconds>(deadline.left(), std::chrono::microseconds{50})};
  while (!end.passed()) {
    for (int turn = 0; turn < 32; turn += pauses) {
      for (int pause = 0; pause < pauses; ++pause) os::cpu_relax();
      if (ready()) return true;
    }
  }
  return false;
}

}  // namespace pinyard::pool
