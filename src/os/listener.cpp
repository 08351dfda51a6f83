#include "os/listener.hpp"

#include <unistd.h>

#include "os/futex.hpp"
#include "os/identity.hpp"

namespace pinyard::os {
namespace {

// Silent clients cost no more descriptors than this. An honest one that is dropped connects again.
constexpr std::size_t max_silent_clients = 64;

Result<Socket> accept_client(const Socket& listening) {
  return Socket::open([&]() -> Result<Descriptor> {
    auto accepted = accept_from(listening.get());
    if (accepted && !*accepted) return Error::literal(Errc::gone, "nobody is waiting");
    return accepted;
  });
}

}  // namespace

Listener::~Listener() {
  const std::lock_guard lock{loop_.mutex_};
  subscription_.stop();
  clients_.clear();
}

void Listener::readable() {
  auto socket = accept_client(socket_);
  if (!socket && socket.error().code() == Errc::gone) return;
  if (!socket) return shed_load(socket.error());

  if (clients_.size() == max_silent_clients) serve(clients_.front(), true);
  Client& client = clients_.emplace_back(*this, std::move(*socket));
  if (const auto greeted = guarded([&] { return greet(client); }); !greeted) {
    options_.refuse(client.socket, greeted.error());
    clients_.pop_back();
  }
}

Result<void> Listener::greet(Client& client) {
  const auto peer = peer_credentials(client.socket.get());
  PINYARD_TRY(peer);
  if (!options_.any_user && peer->uid != ::geteuid()) {
    return fail_native(Errc::denied, EACCES, "it admits only its own user, not user ", peer->uid);
  }
  if (options_.sends_challenge) {
    client.challenge = random_word();
    const Wire challenge = std::as_bytes(std::span{&client.challenge, 1});
    PINYARD_TRY(send_message(client.socket.get(), challenge, {}, Deadline::now()));
  }
  return client.subscription.start(loop_, client.socket.get(), client);
}

void Listener::serve(Client& client, bool last_chance) {
  std::array<std::byte, max_request_size> bytes;
  const auto received = receive_message(client.socket.get(), bytes, Deadline::now());
  const bool silent = !received && received.error().code() == Errc::timed_out;
  if (silent && !last_chance) return;

  client.subscription.stop();
  Socket socket = std::move(client.socket);
  const std::uint64_t challenge = client.challenge;
  clients_.remove_if([&client](const Client& other) { return &other == &client; });
  if (silent) return;

  const auto answered = guarded([&]() -> Result<void> {
    PINYARD_TRY(received);
    const Wire request = std::span{bytes}.first(received->size);
    return options_.answer(socket, {request, received->descriptors.size(), challenge});
  });
  if (!answered && socket) options_.refuse(socket, answered.error());
}

// A client that cannot be accepted keeps the socket readable, and this thread awake.
void Listener::shed_load(const Error& cause) {
  if (!clients_.empty()) return serve(clients_.front(), true);
  loop_.spare_.reset();
  if (const auto socket = accept_client(socket_)) {
    options_.refuse(*socket, cause);
  } else {
    sleep_for(std::chrono::milliseconds{1});
  }
  loop_.spare_ = make_event().value_or(Descriptor{});
}

}  // namespace pinyard::os
