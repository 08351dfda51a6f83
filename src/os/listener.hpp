// A listening Unix socket that authenticates each client by its user and its first message.
#pragma once

#include <list>

#include "os/event_loop.hpp"
#include "os/kept_descriptor.hpp"
#include "os/socket.hpp"

namespace pinyard::os {

// Its closing tells the other side that this process has gone, so a forked child keeps no copy.
using Socket = UnsharedDescriptor;

// Any thread may make or end one. Other processes may accept on the same socket.
class Listener final : Reader {
 public:
  static constexpr std::size_t max_request_size = 2048;

  struct Request {
    Wire bytes;
    std::size_t descriptor_count;
    std::uint64_t challenge;
  };

  // Both functions run on the loop's thread, and must not wait.
  struct Options {
    bool any_user = false;         // otherwise another is refused as denied, with EACCES
    bool sends_challenge = false;  // a random word, before the client's request
    // Checks the secret, and sends the descriptors. It may take the socket.
    std::function<Result<void>(Socket& client, const Request& request)> answer;
    std::function<void(const Socket& client, const Error& reason)> refuse = [](auto&, auto&) {};
  };

  Listener(EventLoop& loop, Socket listening, Options options) noexcept
      : loop_{loop}, options_{std::move(options)}, socket_{std::move(listening)} {}
  ~Listener();

  Result<void> start() { return subscription_.start(loop_, socket_.get(), *this); }

 private:
  // One that has connected and not yet sent its request.
  struct Client final : Reader {
    Client(Listener& at, Socket connected) noexcept : listener{at}, socket{std::move(connected)} {}
    void readable() override { listener.serve(*this, false); }

    Listener& listener;
    Socket socket;
    std::uint64_t challenge = 0;
    EventLoop::Subscription subscription;
  };

  void readable() override;
  Result<void> greet(Client& client);
  void serve(Client& client, bool last_chance);
  void shed_load(const Error& cause);

  EventLoop& loop_;
  const Options options_;
  const Socket socket_;
  EventLoop::Subscription subscription_;
  std::list<Client> clients_;  // oldest first; guarded by the loop's mutex
};

}  // namespace pinyard::os
