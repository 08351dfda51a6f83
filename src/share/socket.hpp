// A socket whose closing tells the other side that this process has gone. A forked child closes its
// copy at once, or it would keep a dead parent's leases alive.
#pragma once

#include <poll.h>
#include <sys/socket.h>

#include "os/socket.hpp"
#include "os/unshared_descriptor.hpp"

namespace pinyard::share {

using Socket = os::UnsharedDescriptor;

inline Deadline at_once() noexcept { return Deadline{std::chrono::nanoseconds::zero()}; }

inline bool hung_up(const Socket& socket) noexcept {
  return os::wait_until_ready(socket.get(), POLLRDHUP, at_once());
}

inline void hang_up(const Socket& socket) noexcept { ::shutdown(socket.get(), SHUT_RDWR); }

}  // namespace pinyard::share
