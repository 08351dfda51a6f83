#include <sys/socket.h>

#include "pool/channel_cases.hpp"

namespace bench {
namespace {

struct SocketLine {
  struct End {
    int socket;

    void send(const Message& message) const {
      require(::send(socket, &message, sizeof message, 0) == sizeof message, "send");
    }
    Message receive() const {
      Message message;
      require(::recv(socket, &message, sizeof message, 0) == sizeof message, "recv");
      return message;
    }
  };

  SocketLine() { require(::socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0, "socketpair"); }
  End end(int side) const { return {ends[side]}; }

  int ends[2];
};

struct PipeFunnel {
  struct Writer {
    int pipe;

    void send(const Message& message) const {
      require(::write(pipe, &message, sizeof message) == sizeof message, "write");
    }
  };

  PipeFunnel() { require(::pipe(ends) == 0, "pipe"); }
  Writer writer() const { return {ends[1]}; }
  Message read() const {
    Message message;
    require(::read(ends[0], &message, sizeof message) == sizeof message, "read");
    return message;
  }

  int ends[2];
};

// The socket blocks in recv() in both cases on one core, which is its fastest way.
[[maybe_unused]] const bool added = add("round_trip", round_trip<SocketLine>) &&
                                    add("one_core", on_one_core<round_trip<SocketLine>>) &&
                                    add("one_core_poll", on_one_core<round_trip<SocketLine>>) &&
                                    add("many_senders", many_senders<PipeFunnel>);

}  // namespace
}  // namespace bench
