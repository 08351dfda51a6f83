// How senders make a receiver's file descriptor readable.
//
// It is a pipe. The receiver lists it among the channel's pollers, and arms its bit whenever it has
// emptied the channel. Whoever clears that bit writes a byte to the pipe, which a sender opens
// through /proc. A sender that cannot, and any sender for the receivers that found no room in the
// list, wakes the receivers' threads instead.
#pragma once

#include <array>
#include <cstdint>
#include <tuple>

#include "base/mutex.hpp"
#include "os/kept_descriptor.hpp"
#include "pool/format/ring.hpp"

namespace pinyard::pool {

// The bits of Channel::armed_pollers. The one after the list stands for all who are not in it.
inline constexpr std::uint32_t unlisted_pollers = 1U << poller_limit;
inline constexpr std::uint32_t all_pollers = 2 * unlisted_pollers - 1;
inline constexpr std::uint32_t one_arming = all_pollers + 1;

void write_byte(int pipe) noexcept;

// A sender's way to the pipes. Any number of threads may use it.
class PollerPipes {
 public:
  // After each push. Pairs with the arming in Notifier.
  void raise(const Ring& ring) noexcept {
    if ((ring.channel().armed_pollers.load() & all_pollers) != 0) [[unlikely]] {
      raise_armed(ring);
    }
  }

 private:
  struct Pipe {
    std::tuple<std::int32_t, std::int32_t, std::uint32_t> address;  // pid, fd, inode
    os::KeptDescriptor file;                                        // empty: out of reach
  };

  void raise_armed(const Ring& ring) noexcept;
  bool write_to(const Poller& poller, Pipe& pipe) noexcept PINYARD_REQUIRES(mutex_);

  Mutex mutex_;
  std::array<Pipe, poller_limit> pipes_ PINYARD_GUARDED_BY(mutex_);
};

}  // namespace pinyard::pool
