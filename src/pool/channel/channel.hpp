// Finding a channel by name, and who is at its ends.
#pragma once

#include <cstdint>
#include <string_view>

#include "pool/format/ring.hpp"
#include "pool/member/pool_lock.hpp"

namespace pinyard::pool {

// Channel::senders_opened stays above this once it is there.
inline constexpr std::uint32_t most_awaited_senders = 1U << 30;

// Makes the channel if it is new. It stays that name's until the lock is let go, and after that for
// as long as it has a live end or a block.
Result<std::uint32_t> find_channel(PoolLock& lock, std::string_view name) noexcept;

Result<void> check_channel_name(std::string_view name) noexcept;

// Counts members, and stops at `enough`.
unsigned count_live_senders(const Metadata& metadata, int file, const Channel& channel,
                            unsigned enough) noexcept;

bool has_live_receiver(int file, const Ring& ring) noexcept;

// Shows that a shared receiver is open, as a member shows that it is alive: by a lock on a byte of
// the pool's file. Each channel has a range of such bytes, so one system call asks about them all.
class SharedReceiverMark {
 public:
  SharedReceiverMark(const Membership& membership, const Ring& ring) noexcept
      : membership_(membership), ring_(ring) {}
  SharedReceiverMark(const SharedReceiverMark&) = delete;
  SharedReceiverMark& operator=(const SharedReceiverMark&) = delete;
  ~SharedReceiverMark();

  Result<void> set() noexcept;  // under the pool's lock

  static bool any(int file, const Ring& ring) noexcept;

 private:
  [[nodiscard]] bool change_lock(short type) const noexcept;

  const Membership& membership_;
  const Ring& ring_;
  std::uint32_t number_ = 0;
  bool is_set_ = false;
};

}  // namespace pinyard::pool
