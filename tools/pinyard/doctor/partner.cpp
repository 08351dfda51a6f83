#include "doctor/partner.hpp"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <stdexcept>

#include "base/failure.hpp"
#include "os/socket.hpp"

namespace pinyard::tool {
namespace {

constexpr int timeout_seconds = 60;

}  // namespace

// Should this fail, the other side has gone, and the next receive() says so.
void Line::send_tagged(char tag, std::string_view message) const {
  const std::string packet = tag + std::string{message};
  ::send(socket_.get(), packet.data(), packet.size(), MSG_NOSIGNAL);
}

std::string Line::receive() const {
  std::string packet(65536, '\0');
  const auto received =
      os::receive_message(socket_.get(), std::as_writable_bytes(std::span{packet}),
                          Deadline{std::chrono::seconds{timeout_seconds}});
  if (!received && received.error().code() == Errc::timed_out) {
    throw std::runtime_error{concat("the trial hung for ", timeout_seconds, " seconds")};
  }
  if (!received) throw std::runtime_error{"the trial's process crashed or was killed"};
  std::string message = packet.substr(1, received->size - 1);
  if (packet[0] != '+') throw std::runtime_error{message};
  return message;
}

Partner::Partner(const std::function<void(const Line&)>& body) {
  int ends[2];
  if (::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) {
    throw BadResultAccess{system_failure(errno, "cannot make a socket pair")};
  }
  socket_ = os::Descriptor{ends[0]};
  const Line to_parent{os::Descriptor{ends[1]}};
  std::fflush(nullptr);
  pid_ = ::fork();
  if (pid_ < 0) throw BadResultAccess{system_failure(errno, "cannot start a process")};
  if (pid_ > 0) return;

  socket_.reset();
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  ::dup2(STDERR_FILENO, STDOUT_FILENO);  // what a driver prints must not spoil the JSON
  try {
    body(to_parent);
  } catch (const std::exception& error) {
    to_parent.send_tagged('-', error.what());
  }
  ::_exit(0);
}

Partner::~Partner() {
  ::kill(pid_, SIGKILL);
  ::waitpid(pid_, nullptr, 0);
}

}  // namespace pinyard::tool
