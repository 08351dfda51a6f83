// What a Peer and its Views keep alive together.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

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
  Result<void> map(Wire handle, Access access, const MapOptions& options, Buffer& buffer,
                   ViewState& view);
  template <share::Direction direction>
  Result<void> transfer(Wire handle, std::size_t offset, Buffer local);
  Result<std::string_view> mechanism(Wire handle) const;
  Result<void> supports(std::string_view mechanism) const;

 private:
  class Lease;

  // The parts of users_.
  static constexpr std::uint64_t peer_bit = std::uint64_t{1} << 63U;
  static constexpr std::uint64_t one_view = 1;

  Result<void> open_routes(const share::Address& address);
  void release(std::uint64_t user) noexcept {
    if (users_.fetch_sub(user) == user) delete this;
  }
  Result<share::Handle> check_handle(Wire wire, Access needed) const noexcept;
  [[gnu::cold]] Error no_route(const char* verb, const share::Handle& handle,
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
  std::atomic<bool> frozen_{false};
  alignas(64) std::atomic<std::uint64_t> users_{peer_bit};  // apart, as each map() writes it
  share::EventLoop::Watch watch_;
  component::Enrolment enrolment_;
};

}  // namespace pinyard::inline v1::detail
