#include "doctor/partner.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <stdexcept>

#include "base/failure.hpp"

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
  pollfd readable{socket_.get(), POLLIN};
  if (TEMP_FAILURE_RETRY(::poll(&readable, 1, timeout_seconds * 1000)) == 0) {
    throw std::runtime_error{concat("the trial hung for ", timeout_seconds, " seconds")};
  }
  std::string packet(65536, '\0');
  const ssize_t size = ::recv(socket_.get(), packet.data(), packet.size(), 0);
  if (size <= 0) throw std::runtime_error{"the trial's process crashed or was killed"};
  std::string message = packet.substr(1, size - 1);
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
