// Tells a receiver whether its channel has ended, at a cost that does not grow with the senders.
//
// One live sender is proof that it has not, so this remembers one, and searches only when that has
// gone. It asks the kernel about each dead sender once.
#pragma once

#include <array>
#include <cstdint>

#include "base/deadline.hpp"
#include "pool/format/ring.hpp"
#include "pool/member/membership.hpp"

namespace pinyard::pool {

// Whether to ask the kernel if the remembered sender lives. A sender that closes is seen without.
enum class Probe : bool { no, yes };

// One thread at a time.
class EndWatch {
 public:
  EndWatch(const Membership& membership, const Ring& ring, const ReceiverOptions& options) noexcept;

  // The awaited senders have come, all have closed or died, and the ring is empty.
  [[nodiscard]] bool has_ended(Probe probe) noexcept;

 private:
  [[nodiscard]] bool still_sends(Probe probe) noexcept;
  [[nodiscard]] bool find_live_sender() noexcept;
  [[nodiscard]] bool lives(MemberId id, Serial serial) noexcept;

  const Membership& membership_;
  const Ring& ring_;
  std::uint64_t awaited_;
  std::uint32_t ended_at_ = 0;  // Channel::senders_opened when none of them was left

  MemberId sender_ = nobody;
  Serial sender_serial_ = 0;
  Deadline next_probe_{{}};
  std::array<Serial, member_limit> known_dead_{};
};

}  // namespace pinyard::pool
