// What a Peer and its Views keep alive together.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "share/berths.hpp"
#include "share/endpoint_state.hpp"
#include "share/route.hpp"

namespace pinyard::inline v1::detail {

class PeerState final : share::Reader, component::Participant {
 public:
  static Result<std::unique_ptr<PeerState>> connect(EndpointState& endpoint, Wire address);
  PeerState(EndpointState& endpoint, std::uint64_t owner, share::Admission admission) noexcept;
  PeerState(const PeerState&) = delete;
  PeerState& operator=(const PeerState&) = delete;
  ~PeerState() = default;

  // Either may destroy this object.
  void release_peer() noexcept;
  void release_view(const ViewState& view) noexcept;

  bool stale(const ViewState& view) const noexcept;
  Result<View> map(Wire handle, Access access, const MapOptions& options);
  template <share::Direction direction>
  Result<void> transfer(Wire handle, std::size_t offset, Buffer local);
  Result<std::string_view> mechanism(Wire handle) const;
  Result<void> supports(std::string_view mechanism) const;

 private:
  class Lease;

  // The parts of users_.
  static constexpr std::uint64_t peer_bit = std::uint64_t{1} << 63U;
  static constexpr std::uint64_t one_view = 1;

  static constexpr std::uint32_t in_berth = UINT32_MAX;  // as a View's route; its hold is the Berth

  Result<void> open_routes(const share::Address& address);
  void release(std::uint64_t user) noexcept {
    if (users_.fetch_sub(user) != user) return;
    const CancelDeferred deferred;
    delete this;
  }
  void leave(share::Berth& berth) noexcept {
    if (berth.leave()) release(one_view);
  }
  Result<View> map_afresh(Wire wire, Access access, const MapOptions& options);
  void give_berth(Wire wire, Access access, const share::Route& route) noexcept;
  bool admits(Wire wire, Access needed, share::Handle& handle) const noexcept;
  [[gnu::cold]] Error why_refused(Wire wire, Access needed) const noexcept;
  [[gnu::cold]] Error no_route(const char* verb, Memory memory,
                               const share::Reasons& declined) const;

  void readable() override;
  void owner_gone(share::Connection::End reason) noexcept;

  Result<void> freeze() override;
  void thaw() noexcept override { frozen_.store(false); }
  void suspend() noexcept override;
  Result<void> resume(bool restarted) override;

  const EndpointState::Reference endpoint_;
  const os::ForkMark mark_;
  const std::uint64_t owner_;  // the id of the endpoint at the other end
  share::Connection connection_;
  std::vector<std::unique_ptr<share::Route>> routes_;  // best first; fixed after connect()
  share::Reasons absent_;
  share::Berths berths_{connection_.leases()};
  std::atomic<bool> frozen_{false};
  alignas(64) std::atomic<std::uint64_t> users_{peer_bit};  // apart, as each map() writes it
  share::EventLoop::Watch watch_;
  component::Enrolment enrolment_;
};

}  // namespace pinyard::inline v1::detail
