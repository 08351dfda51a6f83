// What a Peer and its Views keep alive together.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "checkpoints/checkpoint.hpp"
#include "component/reasons.hpp"
#include "share/peer/mapping_cache.hpp"
#include "share/peer/route.hpp"

namespace pinyard::detail {

class PeerState final : os::Reader, checkpoints::Participant {
 public:
  // What a peer needs of the endpoint that it connects from.
  struct LocalEndpoint {
    std::shared_ptr<void> keep_open;
    os::EventLoop& loop;
    std::vector<component::Mechanism*> mechanisms;  // best first
    component::Reasons absent;
  };

  static Result<std::unique_ptr<PeerState>> connect(LocalEndpoint endpoint, Wire address,
                                                    share::Timeout timeout);
  PeerState(LocalEndpoint endpoint, std::uint64_t owner, share::Handshake handshake) noexcept;
  PeerState(const PeerState&) = delete;
  PeerState& operator=(const PeerState&) = delete;
  ~PeerState() = default;

  // Either may destroy this object.
  void release_peer() noexcept;
  void release_view(const ViewState& view) noexcept;

  bool stale(const ViewState& view) const noexcept;
  Result<View> map(Wire handle, Access access, const MapOptions& options);
  Result<View> map(Wire handle, std::size_t offset, std::size_t size, Access access,
                   const MapOptions& options);
  template <share::Direction direction>
  Result<void> transfer(Wire handle, std::size_t offset, Buffer local);
  template <share::Direction direction>
  Result<void> transfer(Wire handle, std::span<const Piece> pieces);
  Result<std::string_view> mechanism(Wire handle) const;
  Result<std::string_view> mechanism(Wire handle, std::size_t offset, std::size_t size);
  Result<void> supports(std::string_view mechanism) const;

 private:
  class Lease;

  // The parts of users_.
  static constexpr std::uint64_t peer_bit = std::uint64_t{1} << 63U;
  static constexpr std::uint64_t one_view = 1;

  // As a View's route. Its hold is then the CachedMapping.
  static constexpr std::uint32_t from_cache = UINT32_MAX;

  Result<void> open_routes(const share::Address& address);
  void release(std::uint64_t user) noexcept {
    if (users_.fetch_sub(user) == user) destroy();
  }
  [[gnu::cold]] void destroy() noexcept;
  template <share::Direction direction, class Copy>
  Result<void> copy_by_best_route(const share::Handle& handle, bool on_host, Copy copy);
  void leave(share::CachedMapping& cached) noexcept {
    if (cached.leave()) release(one_view);
  }
  Result<View> map_uncached(Wire wire, Access access, const MapOptions& options);
  void cache_mapping(Wire wire, const share::Handle& handle, Access access,
                     const share::Route& route) noexcept;
  Result<View> map_checked(const share::Handle& handle, Range range, Access needed,
                           const MapOptions& options);
  bool check_handle(Wire wire, Access needed, share::Handle& handle) const noexcept;
  [[gnu::cold]] Error why_refused(Wire wire, Access needed) const noexcept;
  [[gnu::cold]] Error no_route(const char* verb, Memory memory,
                               const component::Reasons& declined) const;

  void readable() override;
  void owner_gone(share::Connection::End reason) noexcept;

  Result<void> freeze() override;
  void thaw() noexcept override { frozen_.store(false); }
  void suspend() noexcept override;
  Result<void> resume(bool restarted) override;

  const LocalEndpoint endpoint_;
  const os::ForkMark mark_;
  const std::uint64_t owner_;  // the id of the endpoint at the other end
  share::Connection connection_;
  std::vector<std::unique_ptr<share::Route>> routes_;  // best first; fixed after connect()
  component::Reasons absent_;
  share::MappingCache mappings_{connection_.leases()};
  std::atomic<bool> frozen_{false};
  alignas(64) std::atomic<std::uint64_t> users_{peer_bit};  // apart, as each map() writes it
  os::EventLoop::Subscription subscription_;
  checkpoints::Enrolment enrolment_;
};

}  // namespace pinyard::detail
