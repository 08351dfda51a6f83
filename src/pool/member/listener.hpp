// Hands the file of an anonymous pool to processes that cannot reach it through /proc: those of
// other users or other pid namespaces, and all of them once the descriptor's author has died.
//
// Each member listens on an abstract socket named by the pool's id and its own. Anybody may
// connect, or even take a vacant socket's name, so the pool's secret never crosses one: the socket
// sends a random challenge, and the client answers with a keyed hash of that and the socket's
// number.
#pragma once

#include <poll.h>

#include <vector>

#include "base/deadline.hpp"
#include "base/mutex.hpp"
#include "os/thread.hpp"
#include "pool/member/membership.hpp"

namespace pinyard::pool {

std::string socket_name(const PoolId& pool, MemberId member);

// Tries every socket. gone: nobody answers.
Result<os::Descriptor> request_file(const PoolId& pool, const Secret& secret);

// The sockets of this process, and the one thread that answers them. One caller at a time.
class Listener {
 public:
  Result<void> open(const Membership& membership);
  void close(int file) noexcept;
  [[nodiscard]] bool empty() const noexcept;

  Result<void> start();
  void stop() noexcept;

 private:
  struct Socket {
    os::UnsharedDescriptor listener;
    int file;
    Secret secret;
    MemberId member;
  };
  struct Client {
    os::Descriptor connection;
    int file;
    std::uint64_t answer;
    Deadline timeout;
  };

  void run(int woken) noexcept;
  // Does what needs no waiting, and lists what to wait for. True if no client is in.
  Result<bool> serve(std::vector<pollfd>& awaited);
  void wake() const noexcept;

  os::Descriptor wake_;
  os::ServiceThread thread_;
  std::atomic<bool> stopping_ = false;

  mutable Mutex mutex_;
  std::vector<Socket> sockets_ PINYARD_GUARDED_BY(mutex_);
  std::vector<Client> clients_ PINYARD_GUARDED_BY(mutex_);
};

}  // namespace pinyard::pool
