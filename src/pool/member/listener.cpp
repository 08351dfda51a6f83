#include "pool/member/listener.hpp"

#include <sys/eventfd.h>

#include <cerrno>

#include "os/identity.hpp"
#include "os/socket.hpp"
#include "pool/member/keyed_hash.hpp"

namespace pinyard::pool {
namespace {

// Silent clients are sent away after a while, and only so many are let in meanwhile.
constexpr std::size_t client_limit = 64;
constexpr std::chrono::seconds client_timeout{5};
constexpr int most_attempts = 3;

Result<void> send_word(int connection, std::uint64_t word, std::span<const int> files,
                       Deadline deadline) noexcept {
  return os::send_message(connection, std::as_bytes(std::span{&word, 1}), files, deadline);
}

Result<os::Received> receive_word(int connection, std::uint64_t& word, Deadline deadline) {
  return os::receive_message(connection, std::as_writable_bytes(std::span{&word, 1}), deadline);
}

Result<os::Descriptor> ask_for_file(int connection, const Secret& secret, MemberId member,
                                    Deadline deadline) {
  std::uint64_t word = 0;
  PINYARD_TRY(receive_word(connection, word, deadline));
  PINYARD_TRY(send_word(connection, keyed_hash(secret, word, member), {}, deadline));
  auto reply = receive_word(connection, word, deadline);
  PINYARD_TRY(reply);
  if (reply->descriptors.empty()) {
    return fail(Errc::denied, "the pool's members do not accept the secret in this descriptor");
  }
  return std::move(reply->descriptors.front());
}

// A member that hangs up has died, or is short of something. Connecting again tells which.
Result<os::Descriptor> request_from(const PoolId& pool, const Secret& secret, MemberId member,
                                    Deadline deadline) {
  for (int attempts = 0; attempts < most_attempts; ++attempts) {
    const auto connection = os::connect_to(socket_name(pool, member), deadline);
    if (!connection) return connection.error();
    auto file = ask_for_file(connection->get(), secret, member, deadline);
    if (file || file.error().code() != Errc::gone) return file;
  }
  return fail(Errc::exhausted, "a member keeps hanging up; it may be out of memory or descriptors");
}

}  // namespace

std::string socket_name(const PoolId& pool, MemberId member) {
  return concat("@pinyard-pool-", Hex{pool[0]}, "-", Hex{pool[1]}, "-", member);
}

Result<os::Descriptor> request_file(const PoolId& pool, const Secret& secret) {
  Error failure =
      fail(Errc::gone, "no member of the pool is in reach: all have ended, or they are ",
           "in another network namespace, where only a pool with a path is found");
  const Deadline last{std::chrono::seconds{20}};
  // A stopped member must not hold us up for long, nor a slow one be given up on.
  for (const std::chrono::seconds timeout : {std::chrono::seconds{1}, 2 * client_timeout}) {
    for (MemberId member = 1; member < member_limit; ++member) {
      auto file = request_from(pool, secret, member, Deadline{timeout});
      if (file) return file;
      if (file.error().code() != Errc::gone) failure = with_context(file.error(), "cannot attach");
      if (last.passed()) return failure;
    }
    if (failure.code() != Errc::timed_out) break;
  }
  return failure;
}

Result<void> Listener::open(const Membership& membership) {
  const Identity identity = membership.metadata.header().identity;
  const Lock lock{mutex_};
  if (std::ranges::any_of(sockets_,
                          [&](const Socket& socket) { return socket.file == membership.file; })) {
    return {};
  }
  auto listener = os::UnsharedDescriptor::open(
      [&] { return os::listen_on(socket_name(identity.id, membership.id)); });
  PINYARD_TRY(listener);
  sockets_.push_back({std::move(*listener), membership.file, identity.secret, membership.id});
  wake();
  return {};
}

void Listener::close(int file) noexcept {
  const Lock lock{mutex_};
  std::erase_if(sockets_, [file](const Socket& socket) { return socket.file == file; });
  std::erase_if(clients_, [file](const Client& client) { return client.file == file; });
  if (clients_.empty()) clients_.shrink_to_fit();
  wake();
}

bool Listener::empty() const noexcept {
  const Lock lock{mutex_};
  return sockets_.empty();
}

Result<void> Listener::start() {
  if (thread_) return {};
  auto event = os::make_event();
  PINYARD_TRY(event);
  auto thread = os::ServiceThread::start("pinyard-pool", [this, fd = event->get()] { run(fd); });
  PINYARD_TRY(thread);
  wake_ = std::move(*event);
  thread_ = std::move(*thread);
  return {};
}

void Listener::stop() noexcept {
  stopping_ = true;
  wake();
  thread_.join();
  wake_.reset();
  stopping_ = false;
}

void Listener::wake() const noexcept {
  if (wake_) os::raise_event(wake_);
}

void Listener::run(int woken) noexcept {
  std::vector<pollfd> awaited;
  while (!stopping_) {
    const Result<bool> idle = guarded([&] {
      awaited.assign(1, {.fd = woken, .events = POLLIN});
      return serve(awaited);
    });
    // Out of memory or descriptors: those who wait at a socket would wake us at once, in vain.
    ::poll(awaited.data(), idle ? awaited.size() : 0, !idle ? 50 : *idle ? -1 : 1000);
    eventfd_t count = 0;
    (void)::eventfd_read(woken, &count);
  }
}

Result<bool> Listener::serve(std::vector<pollfd>& awaited) {
  const Deadline now{{}};
  const Lock lock{mutex_};
  std::erase_if(clients_, [&](const Client& client) {
    std::uint64_t answer = 0;
    const auto heard = receive_word(client.connection.get(), answer, now);
    if (!heard) return heard.error().code() != Errc::timed_out || client.timeout.passed();
    const std::size_t files = answer == client.answer ? 1 : 0;
    (void)send_word(client.connection.get(), 0, {&client.file, files}, now);
    return true;
  });
  for (const Socket& socket : sockets_) {
    if (clients_.size() == client_limit) break;
    awaited.push_back({.fd = socket.listener.get(), .events = POLLIN});
    auto connection = os::accept_from(socket.listener.get());
    PINYARD_TRY(connection);
    if (!*connection) continue;
    const std::uint64_t challenge = os::random_word();
    if (!send_word(connection->get(), challenge, {}, now)) continue;
    clients_.push_back({std::move(*connection), socket.file,
                        keyed_hash(socket.secret, challenge, socket.member),
                        Deadline{client_timeout}});
  }
  for (const Client& client : clients_) {
    awaited.push_back({.fd = client.connection.get(), .events = POLLIN});
  }
  return clients_.empty();
}

}  // namespace pinyard::pool
