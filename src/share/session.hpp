// The owner's end of one connection: it answers a borrower that has been admitted.
#pragma once

#include <array>
#include <functional>
#include <memory>

#include "share/event_loop.hpp"
#include "share/lease_table.hpp"
#include "share/packet.hpp"
#include "share/socket.hpp"

namespace pinyard::share {

class Ledger;
class Roster;

class Session final : Reader {
 public:
  // `hung_up` is called on the service thread, and may destroy the Session.
  Session(Ledger& ledger, const Roster& roster, LeaseTable leases, std::function<void()> hung_up);

  // Takes the socket, unless it fails.
  Result<void> start(EventLoop& loop, Socket& socket);

  int socket() const noexcept { return socket_.get(); }
  const LeaseTable& leases() const noexcept { return leases_; }

  // The number that the borrower will acknowledge, or 0 if its socket is full. One call at a time.
  std::uint64_t send_notice(MechanismIndex mechanism, component::Token token) noexcept;

 private:
  void readable() override;
  Result<component::Piece> answer(const Packet& request);
  Result<component::Piece> fetch(const Packet& request);
  Result<component::Piece> hire(MechanismIndex mechanism);
  void pass_to_helper(const Packet& post);

  Ledger& ledger_;
  const Roster& roster_;
  const LeaseTable leases_;
  const std::function<void()> hung_up_;
  std::uint64_t notices_ = 0;
  std::array<std::unique_ptr<component::Helper>, max_mechanisms> helpers_;  // the service thread's
  Socket socket_;
  EventLoop::Watch watch_;
};

}  // namespace pinyard::share
