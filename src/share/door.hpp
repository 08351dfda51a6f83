// An endpoint's listening socket, and who gets through it.
#pragma once

#include <sys/stat.h>

#include <list>
#include <memory>
#include <string>

#include "share/address.hpp"
#include "share/event_loop.hpp"
#include "share/socket.hpp"

namespace pinyard::share {

struct DoorOptions {
  std::string path;  // empty: an abstract name, which leaves no file behind
  bool any_user = false;
  std::uint64_t endpoint = 0;
  Secret password;
  // Takes the socket of a caller who may come in; leaves it, and says why, if it cannot.
  std::function<Result<void>(Socket&)> admit;
};

// After open() only the service thread uses it, until that has stopped.
class Door final : Reader {
 public:
  Door(EventLoop& loop, DoorOptions options);
  Door(const Door&) = delete;
  Door& operator=(const Door&) = delete;
  ~Door();

  Result<void> open();
  const std::string& name() const noexcept { return name_; }

 private:
  // Somebody who has connected and not yet said hello.
  struct Caller final : Reader {
    Caller(Door& at, Socket connected) noexcept : door{at}, socket{std::move(connected)} {}
    void readable() override { door.hear(*this, false); }

    Door& door;
    Socket socket;
    EventLoop::Watch watch;
  };

  void readable() override;
  Result<void> check_user(const Socket& socket) const noexcept;
  void hear(Caller& caller, bool last_chance);
  void shed_load(const Error& cause);

  EventLoop& loop_;
  const DoorOptions options_;
  std::string name_;
  struct stat file_ {};   // of the socket file, once it is ours
  os::Descriptor spare_;  // given up to turn a caller away when descriptors run out
  Socket listener_;
  EventLoop::Watch watch_;
  std::list<Caller> callers_;  // oldest first
};

}  // namespace pinyard::share
