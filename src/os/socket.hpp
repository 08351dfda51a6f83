// Unix sockets that keep message boundaries and carry descriptors. All are non-blocking, and none
// raises SIGPIPE. A name that begins with '@' is abstract; any other is a file.
#pragma once

#include <sys/types.h>

#include <array>
#include <span>
#include <string_view>
#include <vector>

#include <pinyard/buffer.hpp>

#include "base/deadline.hpp"
#include "os/descriptor.hpp"

namespace pinyard::os {

inline constexpr std::size_t max_descriptors_in_message = 4;

struct Credentials {
  pid_t pid;  // in our pid namespace; 0 if the peer is not visible there
  uid_t uid;
};

struct Received {
  std::size_t size = 0;
  std::vector<Descriptor> descriptors;
};

Result<Descriptor> listen_on(std::string_view name);
// Empty if nobody is waiting.
Result<Descriptor> accept_from(int listener) noexcept;
Result<std::array<Descriptor, 2>> socket_pair() noexcept;
// gone if nobody listens there.
Result<Descriptor> connect_to(std::string_view name, Deadline deadline);
Result<Credentials> peer_credentials(int socket) noexcept;

// Each tries at least once. timed_out after the deadline; gone once the other side has closed.
Result<void> send_message(int socket, Wire bytes, std::span<const int> descriptors,
                          Deadline deadline) noexcept;
// corrupt if the message is larger than `into`.
Result<Received> receive_message(int socket, std::span<std::byte> into, Deadline deadline);

// Waits for poll() events, or a hang-up, on any descriptor. False after the deadline.
bool wait_until_ready(int fd, short events, Deadline deadline) noexcept;
bool hung_up(int socket) noexcept;

}  // namespace pinyard::os
