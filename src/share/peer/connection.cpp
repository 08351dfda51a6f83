#include "share/peer/connection.hpp"

#include <fcntl.h>
#include <sys/socket.h>

#include "os/futex.hpp"
#include "settings/share.hpp"

namespace pinyard::share {
namespace {

using namespace std::chrono_literals;

bool failed_as(const Result<void>& result, Errc code) noexcept {
  return !result && result.error().code() == code;
}

// An owner that refuses a client closes the socket, perhaps with the hello unread. Sending, or
// the first receive, then fails although the reason is waiting.
Result<void> greet(const os::Socket& socket, const Address& address, Deadline deadline,
                   ReceivedPacket& answer) {
  const Packet hello{.value = address.endpoint, .data = address.peer_secret.bytes()};
  if (auto sent = send_packet(socket.get(), hello, deadline); !sent && !os::hung_up(socket.get())) {
    return sent;
  }
  auto received = answer.receive(socket.get(), deadline);
  if (!received && received.error().native() == ECONNRESET) {
    return answer.receive(socket.get(), deadline);
  }
  return received;
}

// Connects again while the owner's backlog is full, or it drops us among too many silent clients.
Result<os::Socket> connect_to_owner(const Address& address, Deadline deadline,
                                    ReceivedPacket& answer) {
  do {
    auto socket = os::Socket::open([&] { return os::connect_to(address.socket, Deadline::now()); });
    if (socket) {
      const auto greeted = greet(*socket, address, deadline, answer);
      if (greeted) return socket;
      if (!failed_as(greeted, Errc::gone) && !failed_as(greeted, Errc::timed_out)) {
        return greeted.error();
      }
    } else if (socket.error().code() == Errc::gone) {
      return with_context(socket.error(), "the endpoint has closed, or is in another namespace",
                          " (its owner can then give it a path that both see)");
    } else if (socket.error().code() != Errc::timed_out) {
      return socket;
    }
    os::sleep_for(1ms);
  } while (!deadline.passed());
  return Error::literal(Errc::timed_out, "the endpoint did not answer");
}

// Without /proc there is no lock, and the socket alone shows that we live.
Result<os::FileLock> show_life(int export_table, std::uint64_t session, LeaseTable& leases) {
  auto lock = os::FileLock::open([&] { return os::reopen(export_table, O_RDONLY); });
  if (!lock && lock.error().code() == Errc::exhausted) return lock;
  if (!lock || !lock->lock(static_cast<off_t>(session))) return os::FileLock{};
  lock->close_descriptor();
  // A sandbox that emulates the kernel may drop the lock with the descriptor.
  if (os::is_locked(export_table, static_cast<off_t>(session))) leases.note_lock();
  return lock;
}

}  // namespace

Deadline Timeout::deadline() const noexcept {
  return Deadline{given.value_or(std::chrono::milliseconds{settings::share_timeout_ms.get()})};
}

Error Timeout::expired() const noexcept {
  const std::uint64_t milliseconds =
      given ? std::max(std::chrono::ceil<std::chrono::milliseconds>(*given), 0ms).count()
            : settings::share_timeout_ms.get();
  return fail(Errc::timed_out, "the owner did not answer in ", milliseconds, " ms (",
              given ? "the time-out of connect()" : "share.timeout_ms", "); it may be stopped");
}

Result<Handshake> Handshake::request(const Address& address, Timeout timeout) {
  const Deadline deadline = timeout.deadline();
  ReceivedPacket answer;
  auto socket = connect_to_owner(address, deadline, answer);
  if (!socket && socket.error().code() == Errc::timed_out) return timeout.expired();
  PINYARD_TRY(socket);
  PINYARD_TRY(answer.expect(PacketType::accept, 2));
  const Wire data = answer.packet.data;
  if (data.size() < sizeof(Secret) || !address.owner_secret.matches(data.first(sizeof(Secret)))) {
    return Error::literal(Errc::gone, "something else has taken the endpoint's socket");
  }
  const Wire probe_handle = data.subspan(sizeof(Secret));

  const auto owner = os::peer_credentials(socket->get());
  PINYARD_TRY(owner);
  auto exports = ExportTable::attach(answer.descriptors[0].get());
  PINYARD_TRY(exports);
  auto leases = LeaseTable::attach(answer.descriptors[1].get());
  PINYARD_TRY(leases);
  auto life = show_life(answer.descriptors[0].get(), answer.packet.id.serial, *leases);
  PINYARD_TRY(life);
  return Handshake{std::move(*socket),
                   std::move(*life),
                   std::move(*exports),
                   std::move(*leases),
                   answer.packet.value,
                   owner->pid,
                   {probe_handle.begin(), probe_handle.end()},
                   timeout,
                   deadline};
}

Error Connection::why_ended() const noexcept {
  if (alive()) return Error::literal(Errc::stale, "the export was revoked or reset by its owner");
  if (end_.load() == End::restarted) {
    return Error::literal(Errc::stale, "this process restarted from a checkpoint; connect again");
  }
  if (exports().liveness() == ExportTable::Liveness::dead) {
    return Error::literal(Errc::gone, "the peer's process has ended");
  }
  const std::uint64_t epoch = exports().epoch();
  if (epoch != with_.epoch && epoch != ExportTable::closed_epoch) {
    return Error::literal(Errc::stale, "the peer restarted from a checkpoint; connect again");
  }
  return Error::literal(Errc::gone, "the peer has closed its endpoint");
}

bool Connection::end(End reason) noexcept {
  End open = End::none;
  if (!end_.compare_exchange_strong(open, reason)) return false;
  if (reason == End::restarted) ::shutdown(socket(), SHUT_RDWR);
  return true;
}

// A child of the owner may hold a socket open after the owner's death, so each wait is short.
template <class Attempt>
Result<void> Connection::while_alive(Attempt attempt) const {
  const Deadline end = deadline();
  for (;;) {
    auto result = attempt(Deadline{std::min<std::chrono::nanoseconds>(100ms, end.left())});
    if (!result && !alive()) return why_ended();
    if (!failed_as(result, Errc::timed_out)) return result;
    if (end.passed()) return timeout().expired();
  }
}

Result<void> Connection::send(const Packet& packet, std::initializer_list<int> descriptors) const {
  const int open = socket();
  if (open < 0) {
    return Error{
        Errc::unsupported,
        "this program has closed the connection's socket; connect again from a new Endpoint",
        EBADF};
  }
  return while_alive([&](Deadline soon) { return send_packet(open, packet, soon, descriptors); });
}

Result<component::SharedFile> Connection::call(const Packet& request) const {
  auto ends = os::socket_pair();
  PINYARD_TRY(ends);
  const os::Descriptor ours = std::move(ends->front());
  PINYARD_TRY(send(request, {os::Descriptor{std::move(ends->back())}.get()}));

  ReceivedPacket answer;
  const auto received =
      while_alive([&](Deadline soon) { return answer.receive(ours.get(), soon); });
  if (failed_as(received, Errc::gone) && alive()) {
    return Error::literal(Errc::exhausted, "the owner could not answer; raise its ulimit -n");
  }
  PINYARD_TRY(received);
  PINYARD_TRY(answer.expect(PacketType::file, 1));
  return component::SharedFile{std::move(answer.descriptors[0]), answer.packet.value};
}

}  // namespace pinyard::share
