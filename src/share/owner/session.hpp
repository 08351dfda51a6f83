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
  Session(std::uint64_t number, const os::DescriptorRef& export_table, ExportRegistry& registry,
          const MechanismList& mechanisms, LeaseTable leases, std::function<void()> hung_up);

  // Takes the socket, unless it fails.
  Result<void> start(os::EventLoop& loop, os::Socket& socket);

  int socket() const noexcept { return socket_.get(); }
  const LeaseTable& leases() const noexcept { return leases_; }

  bool borrower_lives() const noexcept;

  // After a hang-up, on the service thread. A borrower that has only closed its descriptors keeps
  // its leases, so the Session stays for as long as that lives.
  void stop_serving() noexcept;
  void close_socket() noexcept { socket_ = {}; }
  bool is_over() const noexcept { return !socket_ && !borrower_lives(); }

  // For an export that has ended.
  bool may_write(component::ExportId id) const noexcept;
  bool may_view(component::ExportId id) const noexcept {
    return leases_.views(id) && borrower_lives();
  }

  // The number that the borrower will acknowledge, or 0 if its socket is full. One call at a time.
  std::uint64_t send_invalidation(MechanismIndex mechanism, component::CacheKey key) noexcept;
  // The same, for one that nobody waits for.
  void notify(MechanismIndex mechanism, component::CacheKey key) noexcept;

 private:
  void readable() override;
  Result<component::SharedFile> answer(const Packet& request);
  Result<component::SharedFile> fetch(const Packet& request);
  Result<component::SharedFile> start_proxy(MechanismIndex mechanism);
  void pass_to_proxy(const Packet& post);

  const std::uint64_t number_;
  const os::DescriptorRef export_table_;
  ExportRegistry& registry_;
  const MechanismList& mechanisms_;
  const LeaseTable leases_;
  const std::function<void()> hung_up_;
  pid_t pid_ = 0;  // the borrower's; 0 if it is in another pid namespace
  std::uint64_t invalidations_ = 0;
  std::array<std::unique_ptr<component::Proxy>, max_mechanisms> proxies_;  // the service thread's
  os::Socket socket_;
  os::EventLoop::Subscription subscription_;
};

}  // namespace pinyard::share
