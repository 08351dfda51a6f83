// The owner's end of one connection: it answers a borrower that has been admitted.
#pragma once

#include <array>
#include <functional>
#include <memory>

#include "os/event_loop.hpp"
#include "os/listener.hpp"
#include "share/protocol/lease_table.hpp"
#include "share/protocol/packet.hpp"

namespace pinyard::share {

class ExportRegistry;
class MechanismList;

class Session final : os::Reader {
 public:
  // `hung_up` is called on the service thread, and may destroy the Session.
  Session(ExportRegistry& registry, const MechanismList& mechanisms, LeaseTable leases,
          std::function<void()> hung_up);

  // Takes the socket, unless it fails.
  Result<void> start(os::EventLoop& loop, os::Socket& socket);

  int socket() const noexcept { return socket_.get(); }
  const LeaseTable& leases() const noexcept { return leases_; }

  // The number that the borrower will acknowledge, or 0 if its socket is full. One call at a time.
  std::uint64_t send_invalidation(MechanismIndex mechanism, component::CacheKey key) noexcept;

 private:
  void readable() override;
  Result<component::SharedFile> answer(const Packet& request);
  Result<component::SharedFile> fetch(const Packet& request);
  Result<component::SharedFile> start_proxy(MechanismIndex mechanism);
  void pass_to_proxy(const Packet& post);

  ExportRegistry& registry_;
  const MechanismList& mechanisms_;
  const LeaseTable leases_;
  const std::function<void()> hung_up_;
  std::uint64_t invalidations_ = 0;
  std::array<std::unique_ptr<component::Proxy>, max_mechanisms> proxies_;  // the service thread's
  os::Socket socket_;
  os::EventLoop::Subscription subscription_;
};

}  // namespace pinyard::share
