#include "fuzz/interceptor.hpp"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

#include <thread>

#include <pinyard/process.hpp>

#include "os/identity.hpp"
#include "os/listener.hpp"

namespace pinyard::fuzz {
namespace {

// False once `done` is readable.
bool await_input(int socket, int done) {
  std::array<pollfd, 2> awaited{{{.fd = socket, .events = POLLIN}, {.fd = done, .events = POLLIN}}};
  while (::poll(awaited.data(), awaited.size(), -1) <= 0) {
  }
  return awaited[1].revents == 0;
}

}  // namespace

std::array<os::Descriptor, 2> socket_pair() {
  std::array<int, 2> ends{};
  REQUIRE(::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) == 0);
  return {os::Descriptor{ends[0]}, os::Descriptor{ends[1]}};
}

Interceptor::Interceptor(const TestOwner& owner)
    : owner_{owner},
      wrong_files_{os::Descriptor{::eventfd(0, EFD_CLOEXEC)},
                   os::Descriptor{::memfd_create("unsealed", MFD_CLOEXEC)},
                   os::sealed_memfd("short", 100).value(),
                   os::sealed_memfd("long", 32 * MiB).value()},
      borrowers_{Endpoint::create({.mechanisms = "mapped,relay"}).value(),
                 Endpoint::create({.mechanisms = "relay"}).value()} {
  configure("share.timeout_ms=20").value();  // many edits leave the peer waiting
  share::Address address = owner.parsed_address();
  address.socket = concat("@pinyard-fuzz-", Hex{os::random_word()});
  listener_ = os::listen_on(address.socket).value();
  address_ = address.write().value();
}

void Interceptor::run(Input& input) {
  Endpoint& borrower = input.one_of(borrowers_);
  files_changed_ = false;
  auto [done, running] = socket_pair();
  std::thread server{[this, &input, done = done.get()] { serve(input, done); }};
  if (auto peer = borrower.connect(address_)) borrow(*peer);
  running.reset();
  server.join();
  while (os::accept_from(listener_.get()).value()) {
  }
}

// Any call may fail. One that does not gives the owner's bytes, if it got the owner's files.
void Interceptor::borrow(Peer& peer) const {
  for (const TestOwner::RemoteBuffer& loan : owner_.loans()) {
    const auto require_right = [&](Wire seen) {
      const bool right = std::ranges::equal(seen, loan.bytes);
      REQUIRE(files_changed_ || (right && loan.lent));
    };
    Bytes seen(loan.bytes.size());
    const auto read = peer.read(loan.handle, 0, seen);
    if (failed_as(read, Errc::timed_out)) return;
    if (read) require_right(seen);
    if (const auto view = peer.map(loan.handle, Access::remote_read)) {
      require_right(view->buffer().bytes());
    }
  }
}

void Interceptor::serve(Input& input, int done) {
  while (await_input(listener_.get(), done)) {
    const os::Descriptor peer = os::accept_from(listener_.get()).value();
    const auto owner = os::connect_to(owner_.parsed_address().socket, patiently()).value();
    while (await_input(peer.get(), done) && pass_request(input, peer.get(), owner.get())) {
      if (!input.flag()) continue;
      const share::Packet notice{
          .type = share::PacketType::invalidate, .id = {.serial = 1}, .value = 1};
      const Bytes bytes = input.edited_wire(notice.write(), share::max_packet_size);
      if (!bytes.empty()) (void)os::send_message(peer.get(), bytes, {}, Deadline::now());
    }
  }
}

bool Interceptor::pass_request(Input& input, int peer, int owner) {
  share::ReceivedPacket request;
  if (!request.receive(peer, Deadline::now())) return false;
  if (request.descriptors.empty()) {
    share::send_packet(owner, request.packet, patiently()).value();
    return request.packet.type != share::PacketType::hello || pass_answer(input, owner, peer);
  }
  const auto [ours, theirs] = socket_pair();
  share::send_packet(owner, request.packet, patiently(), {theirs.get()}).value();
  pass_answer(input, ours.get(), request.descriptors.front().get());
  return true;
}

bool Interceptor::pass_answer(Input& input, int from, int to) {
  share::ReceivedPacket answer;
  answer.receive(from, patiently()).value();
  std::vector<int> files;
  files.reserve(os::max_descriptors_in_message);
  for (const os::Descriptor& file : answer.descriptors) files.push_back(file.get());
  const std::vector<int> given = files;
  switch (input.below(8)) {
    case 4: answer.packet = share::Packet::failure(Error::literal(Errc::busy, "no")); break;
    case 5: std::ranges::reverse(files); break;
    case 6: files.resize(input.below(5), wrong_files_.front().get()); break;
    case 7:
      if (!files.empty()) input.one_of(files) = input.one_of(wrong_files_).get();
      break;
    default: break;
  }
  if (files != given) files_changed_ = true;
  const Bytes bytes = input.edited_wire(answer.packet.write(), share::max_packet_size);
  return !bytes.empty() && os::send_message(to, bytes, files, patiently());
}

}  // namespace pinyard::fuzz
