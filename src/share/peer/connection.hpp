// The borrower's end of a connection: the socket and the two tables.
#pragma once

#include <atomic>
#include <chrono>
#include <optional>

#include "os/file_lock.hpp"
#include "os/listener.hpp"
#include "os/socket.hpp"
#include "share/protocol/address.hpp"
#include "share/protocol/lease_table.hpp"
#include "share/protocol/packet.hpp"

namespace pinyard::share {

// How long a peer waits for its owner: what connect() was given, or else the setting.
struct Timeout {
  Deadline deadline() const noexcept;  // of a wait that begins now
  [[gnu::cold]] Error expired() const noexcept;

  std::optional<std::chrono::nanoseconds> given;
};

// What an owner gives to a caller that it admits.
struct Handshake {
  static Result<Handshake> request(const Address& address, Timeout timeout = {});

  os::Socket socket;
  os::FileLock life;  // keeps our leases good if the program closes the socket; ends before it
  ExportTable exports;
  LeaseTable leases;
  std::uint64_t epoch = 0;
  pid_t pid = 0;
  std::vector<std::byte> probe_handle;
  Timeout timeout;
  std::optional<Deadline> connect_deadline;  // for all of connect(), while that lasts
};

class Connection {
 public:
  enum class End : std::uint8_t { none, hung_up, restarted };

  explicit Connection(Handshake handshake) noexcept : with_{std::move(handshake)} {}

  int socket() const noexcept { return with_.socket.get(); }
  pid_t pid() const noexcept { return with_.pid; }
  Wire probe_handle() const noexcept { return with_.probe_handle; }
  const ExportTable& exports() const noexcept { return with_.exports; }
  LeaseTable& leases() noexcept { return with_.leases; }

  const Timeout& timeout() const noexcept { return with_.timeout; }
  Deadline deadline() const noexcept {
    return with_.connect_deadline ? *with_.connect_deadline : timeout().deadline();
  }
  void finish_connecting() noexcept { with_.connect_deadline.reset(); }

  // No system call, unless the owner is in a checkpoint.
  bool alive() const noexcept {
    const ExportTable::Liveness liveness = exports().liveness();
    if (exports().epoch() != with_.epoch || end_.load() != End::none) [[unlikely]] {
      return false;
    }
    return liveness == ExportTable::Liveness::alive ||
           (liveness == ExportTable::Liveness::unknown && !hung_up());
  }
  bool is_live(component::ExportId id) const noexcept { return alive() && exports().is_live(id); }
  [[gnu::cold]] Error why_ended() const noexcept;  // of an export that does not last

  bool hung_up() const noexcept { return os::hung_up(with_.socket.get()); }
  bool end(End reason) noexcept;  // false if it had ended already

  Result<component::SharedFile> call(const Packet& request) const;
  Result<void> send(const Packet& packet, std::initializer_list<int> descriptors = {}) const;

 private:
  template <class Attempt>
  Result<void> while_alive(Attempt attempt) const;

  Handshake with_;
  std::atomic<End> end_{End::none};
};

}  // namespace pinyard::share
