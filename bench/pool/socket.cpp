#include <sys/socket.h>

#include "pool/cases.hpp"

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

[[maybe_unused]] const bool added = add("round_trip", round_trip<SocketLine>);

}  // namespace
}  // namespace bench
