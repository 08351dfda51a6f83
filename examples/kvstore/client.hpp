// The client's side. Calls throw pinyard::BadResultAccess, with `gone` once the server has ended.
#pragma once

#include <chrono>
#include <string_view>
#include <vector>

#include "protocol.hpp"

namespace kvstore {

// One thread at a time.
class Client {
 public:
  // The pages to put and to get lie in `memory`, anywhere.
  Client(std::string_view store, pinyard::Buffer memory)
      : memory_{memory},
        pool_{pinyard::Pool::find(store).value()},
        requests_{pool_.sender(hello_channel).value()} {
    // A server that dies with the hello in hand never opens our inbox, so nothing says `gone`.
    for (int tries = 15; !greet();) {
      if (--tries == 0) fail(pinyard::Errc::timed_out, "the store's server does not answer");
    }
    requests_ = pool_.sender(message().inbox.data()).value();
    server_ = endpoint_.connect(message().address.get()).value();
  }

  // Stores all the pages, or none.
  void put(std::span<const Page> pages) {
    const pinyard::Export loan = endpoint_.share(memory_, pinyard::Access::remote_read).value();
    prepare(Verb::put, pages);
    message().loan.set(loan.handle());
    call();
  }

  // Fills the pages up to the first that the store lacks, and returns their number. The bytes of
  // the others are unspecified.
  std::size_t get(std::span<const Page> pages) {
    for (;;) {
      prepare(Verb::get, pages);
      call();
      pieces_.resize(message().count);
      for (std::size_t i = 0; i < pieces_.size(); ++i) {
        pieces_[i] = {message().pages[i].offset, memory_.slice(pages[i].offset, page_size).value()};
      }
      const pinyard::Result<void> read = server_.read(message().loan.get(), pieces_);
      // stale: the server needed the room, and did not wait for us.
      if (!read && read.error().code() == pinyard::Errc::stale) continue;
      read.value();
      return pieces_.size();
    }
  }

 private:
  [[noreturn]] static void fail(pinyard::Errc code, std::string_view why) {
    throw pinyard::BadResultAccess{{code, why}};
  }

  Message& message() const { return Message::in(block_); }

  // False after two seconds with no answer. The next inbox replaces this one, which ends.
  bool greet() {
    if (!requests_.has_receiver()) fail(pinyard::Errc::gone, "the store's server has ended");
    replies_ = pool_.inbox({.senders = 1}).value();
    block_ = pool_.allocate(sizeof(Message)).value();
    message() = {};
    replies_.name().copy(message().inbox.data(), message().inbox.size() - 1);
    message().address.set(endpoint_.address());
    requests_.send(block_, std::chrono::seconds{30}).value();
    pinyard::Result<pinyard::Block> reply = replies_.receive(std::chrono::seconds{2});
    if (!reply && reply.error().code() == pinyard::Errc::timed_out) return false;
    block_ = std::move(reply).value();
    return true;
  }

  void prepare(Verb verb, std::span<const Page> pages) {
    if (!block_) fail(pinyard::Errc::gone, "the store's server has ended");
    if (pages.size() > max_pages) fail(pinyard::Errc::invalid, "a request has at most 1,024 pages");
    message().verb = verb;
    message().count = pages.size();
    std::ranges::copy(pages, message().pages.begin());
  }

  void call() {
    requests_.send(block_, std::chrono::nanoseconds::max()).value();
    block_ = replies_.receive(std::chrono::nanoseconds::max()).value();
    if (message().failure != pinyard::Errc{})
      fail(message().failure, "the store refused it; see its log");
  }

  pinyard::Buffer memory_;
  pinyard::Endpoint endpoint_ = pinyard::Endpoint::create().value();
  pinyard::Pool pool_;
  pinyard::Receiver replies_;
  pinyard::Sender requests_;
  pinyard::Block block_;
  pinyard::Peer server_;
  std::vector<pinyard::Piece> pieces_;
};

}  // namespace kvstore
