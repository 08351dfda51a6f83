#include "pool/member/name.hpp"

#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "os/futex.hpp"

namespace pinyard::pool {
namespace {

using namespace std::chrono_literals;

// Both sides send just this. The answer brings the pool's file and the name's socket.
constexpr std::array name_protocol{std::byte{1}};

enum class Place : bool { first, spare };

Place other_than(Place place) noexcept {
  return place == Place::first ? Place::spare : Place::first;
}

std::string socket_for_name(std::string_view name, Place place) {
  return concat(place == Place::first ? "@pinyard-name-" : "@pinyard-spare-", ::geteuid(), "-",
                name);
}

Error name_is_taken(std::string_view name) noexcept {
  return fail_native(Errc::busy, EADDRINUSE, "the name ", Quoted{name},
                     " is taken; join that pool with Pool::find, or choose another");
}

Result<os::Socket> listen_at(std::string_view name, Place place) {
  auto socket = os::Socket::open([&] { return os::listen_on(socket_for_name(name, place)); });
  if (socket || socket.error().native() != EADDRINUSE) return socket;
  return name_is_taken(name);
}

// gone: the member that took the connection hung up, or the last one left.
Result<NamedPool> ask_for_pool(int connection, std::string_view name, Deadline deadline) {
  // The kernel tells who called listen(): the pool's creator.
  const auto creator = os::peer_credentials(connection);
  PINYARD_TRY(creator);
  if (creator->uid != ::geteuid()) {
    return fail(Errc::denied, "a process of user ", creator->uid, " occupies the name ",
                Quoted{name}, "; choose another");
  }
  PINYARD_TRY(os::send_message(connection, name_protocol, {}, deadline));
  (void)os::wait_until_ready(connection, POLLIN, deadline);

  // Received while no fork() can happen, or a child would keep the name without answering.
  os::Descriptor file;
  auto socket = os::Socket::open([&]() -> Result<os::Descriptor> {
    auto answer = name_protocol;
    auto received = os::receive_message(connection, answer, Deadline::now());
    PINYARD_TRY(received);
    if (answer != name_protocol || received->descriptors.size() != 2) {
      return fail(Errc::unsupported, "the name ", Quoted{name},
                  " is held by another release of pinyard, or by something else");
    }
    file = std::move(received->descriptors[0]);
    return std::move(received->descriptors[1]);
  });
  PINYARD_TRY(socket);
  return NamedPool{std::move(file), std::move(*socket)};
}

ino_t inode_of(int file) noexcept {
  struct stat status {};
  return ::fstat(file, &status) == 0 ? status.st_ino : 0;
}

}  // namespace

Result<void> check_pool_name(std::string_view name) noexcept {
  if (name.size() - 1 < longest_pool_name && name.find('\0') == std::string_view::npos) return {};
  return fail(Errc::invalid, "a pool's name has 1 to ", longest_pool_name,
              " bytes, none of them null, unlike ", Quoted{name});
}

void store_name(const Metadata& metadata, std::string_view name) noexcept {
  PoolName& stored = metadata.name();
  stored.user = ::geteuid();
  name.copy(stored.text.data(), longest_pool_name);
}

std::string stored_name(const Metadata& metadata) {
  if ((metadata.header().identity.flags & has_name) == 0) return {};
  const auto text = metadata.name().text;
  return {text.begin(), std::find(text.begin(), text.begin() + longest_pool_name, '\0')};
}

Result<os::Socket> claim_name(std::string_view name) {
  auto socket = listen_at(name, Place::first);
  PINYARD_TRY(socket);
  const auto spare = os::connect_to(socket_for_name(name, Place::spare), Deadline::now());
  if (spare || spare.error().code() == Errc::timed_out) return name_is_taken(name);
  if (spare.error().code() != Errc::gone) return spare.error();
  return socket;
}

Result<NamedPool> request_by_name(std::string_view name, std::chrono::seconds timeout) {
  const Deadline last{timeout};
  Place place = Place::first;
  do {
    // A member may be stopped after it has taken our connection, so each try is short.
    const Deadline soon{std::min<std::chrono::nanoseconds>(2s, last.left())};
    const auto is_vacant = [](const auto& tried) {
      return !tried && tried.error().code() == Errc::gone;
    };
    auto connection = os::connect_to(socket_for_name(name, place), soon);
    if (is_vacant(connection)) {
      place = other_than(place);
      connection = os::connect_to(socket_for_name(name, place), soon);
    }
    if (is_vacant(connection)) {
      return fail(Errc::gone, "this user has no pool named ", Quoted{name},
                  " in this network namespace");
    }
    auto found = connection ? ask_for_pool(connection->get(), name, soon) : connection.error();
    if (found || (found.error().code() != Errc::gone && found.error().code() != Errc::timed_out)) {
      return found;
    }
    place = other_than(place);
    os::sleep_for(1ms);
  } while (!last.passed());
  return fail(Errc::timed_out, "no member of the pool ", Quoted{name}, " answered in ",
              timeout.count(), " s; all may be stopped, or out of descriptors");
}

Result<os::Socket> share_name(const Membership& membership) {
  const std::string name = stored_name(membership.metadata);
  if (name.empty() || membership.metadata.name().user != ::geteuid()) return os::Socket{};
  auto found = request_by_name(name, 2s);
  const bool is_vacant = !found && found.error().code() == Errc::gone;
  if (is_vacant || (!found && found.error().code() == Errc::timed_out)) {
    if (auto own = is_vacant ? claim_name(name) : listen_at(name, Place::spare)) return own;
    found = request_by_name(name, 4s);  // Another has come first. This is time to try both sockets.
  }
  PINYARD_TRY(found);
  if (inode_of(found->file.get()) == inode_of(membership.file.get())) return std::move(found->name);
  return fail(Errc::busy, "another pool has taken the name ", Quoted{name});
}

os::Listener::Options name_service(const os::DescriptorRef& file, const os::DescriptorRef& name) {
  return {.answer = [file, name](os::Socket& client, auto&) {
    const std::array descriptors{file.get(), name.get()};
    return os::send_message(client.get(), name_protocol, descriptors, Deadline::now());
  }};
}

}  // namespace pinyard::pool
