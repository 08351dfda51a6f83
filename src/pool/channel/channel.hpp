// Finding, making and ending channels, and who is at their ends.
#pragma once

#include <bit>
#include <chrono>
#include <cstdint>
#include <string_view>

#include "pool/alloc/core.hpp"
#include "pool/format/ring.hpp"
#include "pool/member/pool_lock.hpp"

namespace pinyard::pool {

// Channel::senders_opened stays above this once it is there.
inline constexpr std::uint32_t most_awaited_senders = 1U << 30;

Result<void> check_channel_name(std::string_view name) noexcept;

// Makes the channel if it is new. It stays that name's until the lock is let go, and after that for
// as long as it has a live end or a message. gone: the name is that of an inbox that has ended.
Result<std::uint32_t> find_channel(PoolLock& lock, std::string_view name) noexcept;

// The caller opens its first receiver before it lets the lock go.
Result<std::uint32_t> make_inbox(PoolLock& lock) noexcept;

// Ends an inbox unless it has a live receiver, and frees what waits in it. Returns those bytes.
// Takes no lock. The caller has a handle of the pool.
std::size_t end_inbox_without_receiver(Core& core, const Ring& ring) noexcept;

[[gnu::cold]] Error inbox_ended() noexcept;

// Counts the members on one side of a channel, and stops at `enough`.
template <class IsAlive>
unsigned count_live(const Metadata& metadata, const MemberBits& side, unsigned enough,
                    IsAlive&& is_alive) noexcept {
  unsigned live = 0;
  for (std::size_t word = 0; word < side.size(); ++word) {
    for (std::uint64_t bits = side[word].load(); bits != 0; bits &= bits - 1) {
      const Member& member = metadata.all_members()[word * 64 + std::countr_zero(bits)];
      if (is_alive(member.serial.get()) && ++live == enough) return live;
    }
  }
  return live;
}

inline bool has_member(const MemberBits& side, MemberId id) noexcept {
  return (side[id / 64].load() >> id % 64 & 1) != 0;
}

// Between two probes of one end. The kernel walks a list of all members' locks, so probes are rarer
// where there are many. Among a few, this is less than it takes to kill and reap a process.
inline std::chrono::nanoseconds probe_interval(const Metadata& metadata) noexcept {
  return std::chrono::nanoseconds{250} * (64 + metadata.members().size());
}

// Costs a system call, unless this member is one.
bool has_live_member(const Membership& self, const MemberBits& side) noexcept;

// A member's bit on one side of a channel is set while it has any of these.
class EndMark {
 public:
  EndMark(Core& core, const Ring& ring, MemberBits& side) noexcept
      : core_(core), ring_(ring), side_(side) {}

  void set();  // under the pool's lock

  // True if it was set, and was the member's last.
  bool clear() noexcept;

 private:
  Core& core_;
  const Ring& ring_;
  MemberBits& side_;
  bool is_set_ = false;
};

}  // namespace pinyard::pool
