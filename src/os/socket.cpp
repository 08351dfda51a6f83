#include "os/socket.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <cerrno>
#include <cstring>

#include "base/failure.hpp"
#include "os/futex.hpp"

namespace pinyard::os {
namespace {

constexpr int socket_type = SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK;

struct NamedSocket {
  Descriptor socket;
  sockaddr_un address{.sun_family = AF_UNIX};
  socklen_t length = 0;

  const sockaddr* name() const noexcept { return reinterpret_cast<const sockaddr*>(&address); }
};

struct alignas(cmsghdr) ControlBytes {
  char bytes[CMSG_SPACE(sizeof(int) * max_descriptors_in_message)] = {};
};

Result<NamedSocket> make_socket(std::string_view name) noexcept {
  NamedSocket made;
  constexpr std::size_t longest = sizeof made.address.sun_path - 1;
  if (name.empty() || name.size() > longest || name.find('\0') != std::string_view::npos) {
    return fail(Errc::invalid, "the socket name ", Quoted{name}, " must have 1 to ", longest,
                " bytes, none of them null");
  }
  name.copy(made.address.sun_path, name.size());
  if (name.front() == '@') made.address.sun_path[0] = '\0';
  made.length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + name.size());
  made.socket = make_descriptor([] { return ::socket(AF_UNIX, socket_type, 0); });
  if (!made.socket) return system_failure(errno, "cannot make a Unix socket");
  return made;
}

// Repeats a non-blocking call until it gets through.
template <class Call>
Result<std::size_t> persist(int socket, short events, Deadline deadline, Call call) noexcept {
  const CancelDeferred deferred;
  for (;;) {
    const ssize_t count = call();
    if (count >= 0) return static_cast<std::size_t>(count);
    if (errno != EAGAIN && errno != EINTR) return system_failure(errno, "the socket failed");
    if (!wait_until_ready(socket, events, deadline)) {
      return Error::literal(Errc::timed_out, "the other side of the socket did not answer in time");
    }
  }
}

}  // namespace

Result<Descriptor> listen_on(std::string_view name) {
  auto made = make_socket(name);
  PINYARD_TRY(made);
  const int fd = made->socket.get();
  if (::bind(fd, made->name(), made->length) != 0 || ::listen(fd, SOMAXCONN) != 0) {
    return system_failure(errno, "cannot listen on ", Quoted{name});
  }
  return std::move(made->socket);
}

Result<Descriptor> accept_from(int listener) noexcept {
  Descriptor socket = make_descriptor(
      [&] { return ::accept4(listener, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK); });
  if (socket || errno == EAGAIN || errno == EINTR || errno == ECONNABORTED) return socket;
  return system_failure(errno, "cannot accept a connection");
}

Result<std::array<Descriptor, 2>> socket_pair() noexcept {
  const StandardFdsReserved reserved;
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, socket_type, 0, ends.data()) != 0) {
    return system_failure(errno, "cannot make a pair of sockets");
  }
  return std::array{Descriptor{ends[0]}, Descriptor{ends[1]}};
}

Result<Descriptor> connect_to(std::string_view name, Deadline deadline) {
  const CancelDeferred deferred;
  auto made = make_socket(name);
  PINYARD_TRY(made);
  while (::connect(made->socket.get(), made->name(), made->length) != 0) {
    if (errno == ENOENT || errno == ECONNREFUSED) {
      return fail_native(Errc::gone, errno, "nobody listens on ", Quoted{name});
    }
    if (errno != EAGAIN && errno != EINTR) {
      return system_failure(errno, "cannot connect to ", Quoted{name});
    }
    if (deadline.passed()) return fail(Errc::timed_out, Quoted{name}, " accepts no connection");
    sleep_for(std::chrono::milliseconds{1});  // a full backlog raises no event when it drains
  }
  return std::move(made->socket);
}

Result<Credentials> peer_credentials(int socket) noexcept {
  ucred peer{};
  socklen_t length = sizeof peer;
  if (::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &length) != 0) {
    return system_failure(errno, "cannot identify the other side of the socket");
  }
  return Credentials{peer.pid, peer.uid};
}

Result<void> send_message(int socket, Wire bytes, std::span<const int> descriptors,
                          Deadline deadline) noexcept {
  PINYARD_ASSERT(!bytes.empty() && descriptors.size() <= max_descriptors_in_message);
  iovec data{const_cast<std::byte*>(bytes.data()), bytes.size()};
  msghdr message{.msg_iov = &data, .msg_iovlen = 1};
  ControlBytes control;
  if (!descriptors.empty()) {
    message.msg_control = control.bytes;
    message.msg_controllen = CMSG_SPACE(descriptors.size_bytes());
    cmsghdr* header = CMSG_FIRSTHDR(&message);
    header->cmsg_len = CMSG_LEN(descriptors.size_bytes());
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(header), descriptors.data(), descriptors.size_bytes());
  }
  PINYARD_TRY(persist(socket, POLLOUT, deadline,
                      [&] { return ::sendmsg(socket, &message, MSG_NOSIGNAL | MSG_DONTWAIT); }));
  return {};
}

Result<Received> receive_message(int socket, std::span<std::byte> into, Deadline deadline) {
  iovec data{into.data(), into.size()};
  ControlBytes control;
  msghdr message{.msg_iov = &data, .msg_iovlen = 1, .msg_control = control.bytes};
  const auto read = [&] {
    const StandardFdsReserved reserved;
    message.msg_controllen = sizeof control.bytes;
    return ::recvmsg(socket, &message, MSG_CMSG_CLOEXEC | MSG_DONTWAIT);
  };
  auto size = persist(socket, POLLIN, deadline, read);
  // The kernel looks at the queue and then for a hang-up, so it reports the end of the stream if
  // the other side sends and closes between the two.
  if (size && *size == 0 && message.msg_controllen == 0 && hung_up(socket)) {
    size = persist(socket, POLLIN, deadline, read);
  }
  PINYARD_TRY(size);
  // Nothing is allocated until here. Without memory the message is dropped, so that a sender who
  // awaits an answer on a passed socket sees it close.
  std::array<Descriptor, max_descriptors_in_message> passed;
  std::size_t count = 0;
  for (cmsghdr* part = CMSG_FIRSTHDR(&message); part; part = CMSG_NXTHDR(&message, part)) {
    if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS) continue;
    for (std::size_t at = 0; CMSG_LEN(at) < part->cmsg_len; at += sizeof(int)) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(part) + at, sizeof fd);
      passed.at(count++) = Descriptor{fd};
    }
  }
  const auto first = std::make_move_iterator(passed.begin());
  Received received{*size, {first, first + static_cast<std::ptrdiff_t>(count)}};
  if (received.size == 0) return Error::literal(Errc::gone, "the other side closed the socket");
  if ((message.msg_flags & MSG_TRUNC) != 0) {
    return fail(Errc::corrupt, "a message is longer than the limit of ", Size{into.size()});
  }
  if ((message.msg_flags & MSG_CTRUNC) != 0) {
    return Error::literal(Errc::exhausted, "no room for a passed descriptor; raise ulimit -n");
  }
  return received;
}

bool wait_until_ready(int fd, short events, Deadline deadline) noexcept {
  const CancelDeferred deferred;
  pollfd waited{.fd = fd, .events = events};
  while (::poll(&waited, 1, deadline.milliseconds_left()) <= 0) {
    if (deadline.passed()) return false;
  }
  return true;
}

bool hung_up(int socket) noexcept { return wait_until_ready(socket, POLLRDHUP, Deadline::now()); }

}  // namespace pinyard::os
