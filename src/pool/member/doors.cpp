#include "pool/member/doors.hpp"

#include <sys/eventfd.h>

#include <cerrno>

#include "os/identity.hpp"
#include "os/socket.hpp"
#include "pool/member/keyed_hash.hpp"

namespace pinyard::pool {
namespace {

// Silent visitors are sent away after a while, and only so many are let in meanwhile.
constexpr std::size_t visitor_limit = 64;
constexpr std::chrono::seconds visitor_patience{5};
constexpr int most_knocks = 3;

Result<void> send_word(int socket, std::uint64_t word, std::span<const int> files,
                       Deadline deadline) noexcept {
  return os::send_message(socket, std::as_bytes(std::span{&word, 1}), files, deadline);
}

Result<os::Received> receive_word(int socket, std::uint64_t& word, Deadline deadline) {
  return os::receive_message(socket, std::as_writable_bytes(std::span{&word, 1}), deadline);
}

Result<os::Descriptor> ask_for_file(int socket, const Secret& secret, MemberId member,
                                    Deadline deadline) {
  std::uint64_t word = 0;
  PINYARD_TRY(receive_word(socket, word, deadline));
  PINYARD_TRY(send_word(socket, keyed_hash(secret, word, member), {}, deadline));
  auto reply = receive_word(socket, word, deadline);
  PINYARD_TRY(reply);
  if (reply->descriptors.empty()) {
    return fail(Errc::denied, "the pool's members do not accept the secret in this descriptor");
  }
  return std::move(reply->descriptors.front());
}

// A member that hangs up has died, or is short of something. Knocking again tells which.
Result<os::Descriptor> knock_at(const PoolId& pool, const Secret& secret, MemberId member,
                                Deadline deadline) {
  for (int knocks = 0; knocks < most_knocks; ++knocks) {
    const auto socket = os::connect_to(door_name(pool, member), deadline);
    if (!socket) return socket.error();
    auto file = ask_for_file(socket->get(), secret, member, deadline);
    if (file || file.error().code() != Errc::gone) return file;
  }
  return fail(Errc::exhausted, "a member keeps hanging up; it may be out of memory or descriptors");
}

}  // namespace

std::string door_name(const PoolId& pool, MemberId member) {
  return concat("@pinyard-pool-", Hex{pool[0]}, "-", Hex{pool[1]}, "-", member);
}

Result<os::Descriptor> knock(const PoolId& pool, const Secret& secret) {
  Error failure =
      fail(Errc::gone, "no member of the pool is in reach: all have ended, or they are ",
           "in another network namespace, where only a pool with a path is found");
  const Deadline last{std::chrono::seconds{20}};
  // A stopped member must not hold us up for long, nor a slow one be given up on.
  for (const std::chrono::seconds patience : {std::chrono::seconds{1}, 2 * visitor_patience}) {
    for (MemberId member = 1; member < member_limit; ++member) {
      auto file = knock_at(pool, secret, member, Deadline{patience});
      if (file) return file;
      if (file.error().code() != Errc::gone) failure = with_context(file.error(), "cannot attach");
      if (last.passed()) return failure;
    }
    if (failure.code() != Errc::timed_out) break;
  }
  return failure;
}

Result<void> Doors::open(const Membership& membership) {
  const Identity identity = membership.books.header().identity;
  const Lock lock{mutex_};
  if (std::ranges::any_of(doors_, [&](const Door& door) { return door.file == membership.file; })) {
    return {};
  }
  auto listener = os::UnsharedDescriptor::open(
      [&] { return os::listen_on(door_name(identity.id, membership.id)); });
  PINYARD_TRY(listener);
  doors_.push_back({std::move(*listener), membership.file, identity.secret, membership.id});
  wake();
  return {};
}

void Doors::close(int file) noexcept {
  const Lock lock{mutex_};
  std::erase_if(doors_, [file](const Door& door) { return door.file == file; });
  std::erase_if(visitors_, [file](const Visitor& visitor) { return visitor.file == file; });
  if (visitors_.empty()) visitors_.shrink_to_fit();
  wake();
}

bool Doors::empty() const noexcept {
  const Lock lock{mutex_};
  return doors_.empty();
}

Result<void> Doors::start() {
  if (thread_) return {};
  os::Descriptor event{::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
  if (!event) return system_failure(errno, "cannot make an eventfd");
  auto thread = os::ServiceThread::start("pinyard-pool", [this, fd = event.get()] { run(fd); });
  PINYARD_TRY(thread);
  wake_ = std::move(event);
  thread_ = std::move(*thread);
  return {};
}

void Doors::stop() noexcept {
  stopping_ = true;
  wake();
  thread_.join();
  wake_.reset();
  stopping_ = false;
}

void Doors::wake() const noexcept {
  if (wake_) (void)::eventfd_write(wake_.get(), 1);
}

void Doors::run(int woken) noexcept {
  std::vector<pollfd> awaited;
  while (!stopping_) {
    const Result<bool> idle = guarded([&] {
      awaited.assign(1, {.fd = woken, .events = POLLIN});
      return serve(awaited);
    });
    // Out of memory or descriptors: those who wait at a door would wake us at once, in vain.
    ::poll(awaited.data(), idle ? awaited.size() : 0, !idle ? 50 : *idle ? -1 : 1000);
    eventfd_t count = 0;
    (void)::eventfd_read(woken, &count);
  }
}

Result<bool> Doors::serve(std::vector<pollfd>& awaited) {
  const Deadline now{{}};
  const Lock lock{mutex_};
  std::erase_if(visitors_, [&](const Visitor& visitor) {
    std::uint64_t answer = 0;
    const auto heard = receive_word(visitor.socket.get(), answer, now);
    if (!heard) return heard.error().code() != Errc::timed_out || visitor.patience.passed();
    const std::size_t files = answer == visitor.answer ? 1 : 0;
    (void)send_word(visitor.socket.get(), 0, {&visitor.file, files}, now);
    return true;
  });
  for (const Door& door : doors_) {
    if (visitors_.size() == visitor_limit) break;
    awaited.push_back({.fd = door.listener.get(), .events = POLLIN});
    auto socket = os::accept_from(door.listener.get());
    PINYARD_TRY(socket);
    if (!*socket) continue;
    const std::uint64_t challenge = os::random_word();
    if (!send_word(socket->get(), challenge, {}, now)) continue;
    visitors_.push_back({std::move(*socket), door.file,
                         keyed_hash(door.secret, challenge, door.member),
                         Deadline{visitor_patience}});
  }
  for (const Visitor& visitor : visitors_) {
    awaited.push_back({.fd = visitor.socket.get(), .events = POLLIN});
  }
  return visitors_.empty();
}

}  // namespace pinyard::pool
