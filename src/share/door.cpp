#include "share/door.hpp"

#include <unistd.h>

#include <filesystem>

#include "base/log.hpp"
#include "os/futex.hpp"
#include "os/identity.hpp"
#include "os/socket.hpp"
#include "share/packet.hpp"

namespace pinyard::share {
namespace {

// Silent callers cost no more descriptors than this. An honest one that is pushed out calls again.
constexpr std::size_t max_silent_callers = 64;

void turn_away(const Socket& socket, const Error& reason) noexcept {
  log::write(log::Level::info, "share: turned a caller away: ", reason.message());
  (void)send_packet(socket.get(), Packet::failure(reason), at_once());
}

Error out_of_descriptors(const Error& cause) noexcept {
  return with_context(cause, "the owner is out of descriptors (raise its ulimit -n)");
}

Result<Socket> accept_caller(const Socket& listener) {
  return Socket::open([&]() -> Result<os::Descriptor> {
    auto accepted = os::accept_from(listener.get());
    if (accepted && !*accepted) return Error::literal(Errc::gone, "the caller gave up");
    return accepted;
  });
}

os::Descriptor spare_descriptor() noexcept { return os::make_event().value_or(os::Descriptor{}); }

// A socket file outlives an owner that was killed. Anything else at the path is left alone.
Result<void> clear_abandoned_socket(const std::string& path) {
  struct stat found {};
  if (::lstat(path.c_str(), &found) != 0) return {};
  if (!S_ISSOCK(found.st_mode)) {
    return fail(Errc::invalid, Quoted{path}, " exists and is not a socket; choose another path");
  }
  const auto answer = os::connect_to(path, at_once());
  if (answer || answer.error().code() != Errc::gone) {
    return fail(Errc::busy, "the socket ", Quoted{path}, " is in use; choose another path");
  }
  ::unlink(path.c_str());
  return {};
}

}  // namespace

Door::Door(EventLoop& loop, DoorOptions options) : loop_{loop}, options_{std::move(options)} {}

Door::~Door() {
  struct stat found {};
  if (file_.st_ino != 0 && ::lstat(name_.c_str(), &found) == 0 && found.st_ino == file_.st_ino &&
      found.st_dev == file_.st_dev) {
    ::unlink(name_.c_str());
  }
}

Result<void> Door::open() {
  if (options_.path.empty()) {
    name_ = concat("@pinyard-", Hex{os::random_word()});
  } else {
    std::error_code failure;
    name_ = std::filesystem::absolute(options_.path, failure);
    if (failure) return system_failure(failure.value(), "cannot locate ", Quoted{options_.path});
    PINYARD_TRY(clear_abandoned_socket(name_));
  }
  auto listener = Socket::open([this] { return os::listen_on(name_); });
  PINYARD_TRY(listener);
  listener_ = std::move(*listener);
  if (!options_.path.empty() && (::lstat(name_.c_str(), &file_) != 0 ||
                                 ::chmod(name_.c_str(), options_.any_user ? 0666 : 0600) != 0)) {
    return system_failure(errno, "cannot set the mode of ", Quoted{name_});
  }
  spare_ = spare_descriptor();
  return watch_.start(loop_, listener_.get(), *this);
}

void Door::readable() {
  auto socket = accept_caller(listener_);
  if (!socket && socket.error().code() == Errc::gone) return;
  if (!socket) return shed_load(socket.error());
  if (const auto user = check_user(*socket); !user) return turn_away(*socket, user.error());

  if (callers_.size() == max_silent_callers) hear(callers_.front(), true);
  Caller& caller = callers_.emplace_back(*this, std::move(*socket));
  if (const auto watched = caller.watch.start(loop_, caller.socket.get(), caller); !watched) {
    turn_away(caller.socket, watched.error());
    callers_.pop_back();
  }
}

Result<void> Door::check_user(const Socket& socket) const noexcept {
  const auto caller = os::peer_credentials(socket.get());
  PINYARD_TRY(caller);
  if (options_.any_user || caller->uid == ::geteuid()) return {};
  return fail(Errc::denied, "the endpoint admits only its own user, not user ", caller->uid,
              "; its owner can set allow_other_users");
}

void Door::hear(Caller& caller, bool last_chance) {
  Delivery delivery;
  Result<void> verdict = delivery.receive(caller.socket.get(), at_once());
  const bool silent = !verdict && verdict.error().code() == Errc::timed_out;
  if (silent && !last_chance) return;

  caller.watch.stop();
  Socket socket = std::move(caller.socket);
  callers_.remove_if([&caller](const Caller& other) { return &other == &caller; });
  if (silent) return;

  if (verdict) verdict = delivery.expect(Verb::hello, 0);
  if (verdict && delivery.packet.value != options_.endpoint) {
    verdict = Error::literal(Errc::gone, "another endpoint has taken that one's socket");
  }
  if (verdict && !options_.password.matches(delivery.packet.data)) {
    verdict = Error::literal(Errc::denied, "the address holds the wrong secret, or an old one");
  }
  if (verdict) verdict = guarded([&] { return options_.admit(socket); });
  if (verdict || !socket) return;
  const Error& reason = verdict.error();
  turn_away(socket, reason.native() == EMFILE ? out_of_descriptors(reason) : reason);
}

// A caller that cannot be accepted keeps the listener readable, and this thread awake.
void Door::shed_load(const Error& cause) {
  if (!callers_.empty()) return hear(callers_.front(), true);
  spare_.reset();
  if (auto socket = accept_caller(listener_); !socket) {
    os::sleep_for(std::chrono::milliseconds{1});
  } else {
    turn_away(*socket, out_of_descriptors(cause));
  }
  spare_ = spare_descriptor();
}

}  // namespace pinyard::share
