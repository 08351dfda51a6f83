// The borrower's end of a connection: the socket and the two tables.
#pragma once

#include <atomic>

#include "os/socket.hpp"
#include "share/address.hpp"
#include "share/lease_table.hpp"
#include "share/packet.hpp"
#include "share/socket.hpp"

namespace pinyard::share {

Deadline owner_deadline() noexcept;  // for one wait on an owner

// What an owner gives to a caller that it admits.
struct Admission {
  static Result<Admission> request(const Address& address);

  Socket socket;
  ExportTable exports;
  LeaseTable leases;
  std::uint64_t epoch = 0;
  pid_t pid = 0;
  std::vector<std::byte> probe_handle;
};

class Connection {
 public:
  enum class End : std::uint8_t { none, hung_up, restarted };

  explicit Connection(Admission admission) noexcept : with_{std::move(admission)} {}

  int socket() const noexcept { return with_.socket.get(); }
  pid_t pid() const noexcept { return with_.pid; }
  Wire probe_handle() const noexcept { return with_.probe_handle; }
  const ExportTable& exports() const noexcept { return with_.exports; }
  LeaseTable& leases() noexcept { return with_.leases; }

  // No system call, unless the owner is in a checkpoint.
  bool alive() const noexcept {
    const ExportTable::Pulse pulse = exports().pulse();
    if (exports().epoch() != with_.epoch || end_.load() != End::none) [[unlikely]] {
      return false;
    }
    return pulse == ExportTable::Pulse::alive ||
           (pulse == ExportTable::Pulse::unknown && !hung_up());
  }
  bool lasts(component::ExportId id) const noexcept { return alive() && exports().lasts(id); }
  [[gnu::cold]] Error why_ended() const noexcept;  // of a loan that does not last

  bool hung_up() const noexcept { return share::hung_up(with_.socket); }
  bool end(End reason) noexcept;  // false if it had ended already

  Result<component::Piece> call(const Packet& request) const;
  Result<void> send(const Packet& packet, std::initializer_list<int> descriptors = {}) const;

 private:
  template <class Attempt>
  Result<void> while_alive(Attempt attempt) const;

  Admission with_;
  std::atomic<End> end_{End::none};
};

}  // namespace pinyard::share
