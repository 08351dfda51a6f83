// One process lends a heap buffer and a pool block. Another reads each, and prints how and how
// fast.
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <stdexcept>
#include <vector>

#include <pinyard/pool.hpp>
#include <pinyard/share.hpp>

using namespace pinyard;
using namespace std::chrono_literals;

constexpr std::size_t buffer_size = 4 << 20;
constexpr std::byte filling{42};

// Addresses and handles are plain bytes: send them by MPI, a file or, as here, a socket.
std::vector<std::byte> receive(int socket) {
  std::vector<std::byte> bytes(max_address_size);
  bytes.resize(std::max<ssize_t>(recv(socket, bytes.data(), bytes.size(), 0), 0));
  return bytes;
}

void lend(int socket) {
  Endpoint endpoint = Endpoint::create().value();
  std::vector<std::byte> heap(buffer_size, filling);
  Pool pool = Pool::create({.size = 2 * buffer_size, .shared = true}).value();
  Block block = pool.allocate(buffer_size).value();
  std::ranges::fill(block.buffer().writable_bytes(), filling);

  Export heap_loan = endpoint.share(heap, Access::remote_read).value();
  Export block_loan = endpoint.share(block.buffer(), Access::remote_read).value();
  for (const Wire bytes : {endpoint.address(), heap_loan.handle(), block_loan.handle()}) {
    send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL);
  }
  receive(socket);  // until the borrower has finished
}

void borrow(int socket) {
  Endpoint endpoint = Endpoint::create().value();
  Peer peer = endpoint.connect(receive(socket)).value();
  for (const char* kind : {"heap buffer", "pool block"}) {
    const std::vector<std::byte> handle = receive(socket);
    std::vector<std::byte> copy(buffer_size);
    peer.read(handle, 0, copy).value();
    if (copy != std::vector(buffer_size, filling)) throw std::runtime_error{"wrong bytes"};

    const auto start = std::chrono::steady_clock::now();
    std::chrono::duration<double> spent{};
    double bytes = 0;
    for (; spent < 200ms; spent = std::chrono::steady_clock::now() - start) {
      peer.read(handle, 0, copy).value();
      bytes += buffer_size;
    }
    std::printf("share: a 4 MiB %-11s read again and again by %-6s %5.1f GB/s\n", kind,
                peer.mechanism(handle).value().data(), bytes / spent.count() / 1e9);
  }
}

int main() try {
  int sockets[2];
  const pid_t child = socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets) == 0 ? fork() : -1;
  if (child < 0) throw std::runtime_error{"cannot start a second process"};
  close(sockets[child == 0 ? 1 : 0]);
  if (child == 0) {
    borrow(sockets[0]);
    return 0;
  }
  lend(sockets[1]);
  int status = 1;
  waitpid(child, &status, 0);
  return status == 0 ? 0 : 1;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "share: %s\n", failure.what());
  return 1;
}
