// kvstore-server NAME MEMORY_MIB FILE_MIB [FOLDER]
//
// Serves the store of that name until it is killed. It leaves nothing behind.
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "store.hpp"

namespace kvstore {
namespace {

using namespace std::chrono_literals;
using pinyard::Errc;

struct Server {
  pinyard::Pool messages;
  pinyard::Endpoint endpoint;
  Store store;
};

void log(const std::exception& failure) {
  std::fprintf(stderr, "kvstore-server: %s\n", failure.what());
}

// One client. A call that waits for it waits in this thread alone, and not for long.
class Session {
 public:
  explicit Session(Server& server) : server_{server} {}
  Session(const Session&) = delete;
  ~Session() { server_.store.end_loan(loan_); }

  void run(pinyard::Block hello) {
    Message& greeting = Message::in(hello);
    greeting.inbox.back() = '\0';
    pinyard::Sender replies = server_.messages.sender(greeting.inbox.data()).value();
    client_ = server_.endpoint.connect(greeting.address.get(), 5s).value();
    pinyard::Receiver requests = server_.messages.inbox({.senders = 1}).value();
    greeting.inbox = {};
    requests.name().copy(greeting.inbox.data(), greeting.inbox.size() - 1);
    greeting.address.set(server_.endpoint.address());
    replies.send(hello, 0s).value();

    for (;;) {
      pinyard::Result<pinyard::Block> request = requests.receive(1s);
      if (request) {
        answer(Message::in(*request));
        if (!replies.send(*request, 0s)) return;
      } else if (request.error().code() != Errc::timed_out || !replies.has_receiver()) {
        return;  // has_receiver() notices a client that died before it opened this inbox
      }
    }
  }

 private:
  void answer(Message& request) try {
    request.failure = request.count <= max_pages ? Errc{} : Errc::invalid;
    if (request.failure != Errc{}) return;
    if (request.verb == Verb::get) return server_.store.lend(request, loan_);

    const auto pages = std::span{request.pages}.first(request.count);
    std::vector<pinyard::Block> blocks = server_.store.allocate(pages.size());
    std::vector<pinyard::Piece> pieces(pages.size());
    for (std::size_t i = 0; i < pages.size(); ++i)
      pieces[i] = {pages[i].offset, blocks[i].buffer()};
    client_.read(request.loan.get(), pieces).value();
    server_.store.insert(pages, blocks);
  } catch (const pinyard::BadResultAccess& failure) {
    request.failure = failure.error().code();
    if (request.failure != Errc::gone) log(failure);
  }

  Server& server_;
  pinyard::Peer client_;
  Store::Time loan_ = 0;
};

void serve_client(Server& server, pinyard::Block hello) try {
  Session{server}.run(std::move(hello));
} catch (const pinyard::BadResultAccess& failure) {
  if (failure.error().code() != Errc::gone) log(failure);
}

std::size_t pages_in(const char* mebibytes) {
  char* end = nullptr;
  const unsigned long number = std::strtoul(mebibytes, &end, 10);
  return *end == '\0' && number <= 1 << 22 ? number * ((1 << 20) / page_size) : 0;
}

}  // namespace
}  // namespace kvstore

int main(int argc, char** argv) try {
  using namespace kvstore;
  if (argc < 4 || argc > 5 || pages_in(argv[2]) == 0 || pages_in(argv[3]) == 0) {
    std::fputs(
        "usage: kvstore-server NAME MEMORY_MIB FILE_MIB [FOLDER], with sizes from 1 to 4194304\n",
        stderr);
    return 2;
  }
  // Clients of an earlier server may still keep the name. 128 MiB have channels for 511 clients.
  static Server server{
      pinyard::Pool::join_or_create({.size = 128 << 20, .name = argv[1]}).value(),
      pinyard::Endpoint::create().value(),
      {server.endpoint, pages_in(argv[2]), pages_in(argv[3]), argc == 5 ? argv[4] : "/var/tmp"}};
  pinyard::Receiver hellos = server.messages.receiver(hello_channel).value();
  std::puts("ready");
  std::fflush(stdout);
  for (;;) {
    pinyard::Block hello = hellos.receive(std::chrono::nanoseconds::max()).value();
    if (hello.buffer().size() != sizeof(Message)) continue;
    std::thread{serve_client, std::ref(server), std::move(hello)}.detach();
  }
} catch (const std::exception& failure) {
  kvstore::log(failure);
  std::_Exit(1);  // other threads may be using the server
}
