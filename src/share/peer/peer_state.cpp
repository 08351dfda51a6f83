// A peer's life: connecting, invalidations from the owner, checkpoints and the end.
#include "share/peer/peer_state.hpp"

#include <algorithm>

#include "base/log.hpp"
#include "component/registry.hpp"
#include "os/exit.hpp"
#include "os/identity.hpp"

namespace pinyard::detail {

PeerState::PeerState(LocalEndpoint endpoint, std::uint64_t owner,
                     share::Handshake handshake) noexcept
    : endpoint_{std::move(endpoint)}, owner_{owner}, connection_{std::move(handshake)} {}

Result<std::unique_ptr<PeerState>> PeerState::connect(LocalEndpoint endpoint, Wire address,
                                                      share::Timeout timeout) {
  const auto owner = share::Address::read(address);
  PINYARD_TRY(owner);
  auto handshake = share::Handshake::request(*owner, timeout);
  PINYARD_TRY(handshake);

  auto state =
      std::make_unique<PeerState>(std::move(endpoint), owner->endpoint, std::move(*handshake));
  PINYARD_TRY(state->open_routes(*owner));
  state->connection_.finish_connecting();
  PINYARD_TRY(
      state->subscription_.start(state->endpoint_.loop, state->connection_.socket(), *state));
  auto enrolment = checkpoints::Enrolment::create(*state);
  PINYARD_TRY(enrolment);
  state->enrolment_ = std::move(*enrolment);
  return state;
}

Result<void> PeerState::open_routes(const share::Address& address) {
  const auto probe = share::Handle::read(connection_.probe_handle());
  PINYARD_TRY(probe);
  const bool this_process = address.process == os::identity().nonce;
  const auto open_route = [&](component::Mechanism& mechanism) -> Result<void> {
    const auto& names = address.mechanisms;
    const auto name = std::find(names.begin(), names.end(), mechanism.name());
    if (name == names.end()) return Error::literal(Errc::unsupported, "the owner has it off");
    const auto index = static_cast<share::MechanismIndex>(name - names.begin());
    auto route = std::make_unique<share::Route>(connection_, mechanism, index, this_process);
    PINYARD_TRY(route->open(*probe));
    routes_.push_back(std::move(route));
    return {};
  };

  absent_ = endpoint_.absent;
  for (component::Mechanism* mechanism : endpoint_.mechanisms) {
    const auto opened = open_route(*mechanism);
    if (opened) continue;
    if (!connection_.alive()) return connection_.why_ended();
    if (opened.error().code() == Errc::timed_out) return connection_.timeout().expired();
    log::write(log::Level::info, "share: ", mechanism->name(), " is off for process ",
               connection_.pid(), ": ", opened.error().message());
    absent_.add(mechanism->name(), opened.error());
  }
  if (!routes_.empty()) return {};
  return fail(absent_.code(), "no mechanism works with this peer", absent_.text());
}

Result<void> PeerState::supports(std::string_view mechanism) const {
  if (mark_.inherited()) return os::forked_error("peer");
  const auto named = component::find<component::Mechanism>(mechanism);
  PINYARD_TRY(named);
  if (!connection_.alive()) return connection_.why_ended();
  for (const auto& route : routes_) {
    if (&route->mechanism() == *named) return route->link().health();
  }
  const Error* reason = absent_.find((*named)->name());
  return reason != nullptr ? *reason : fail(Errc::unsupported, "it was loaded after this endpoint");
}

void PeerState::release_peer() noexcept {
  if (mark_.inherited() || os::exits_from_signal_handler()) return;
  mappings_.flush(users_);
  release(peer_bit);
}

void PeerState::destroy() noexcept {
  if (os::exits_from_signal_handler()) return;
  const CancelDeferred deferred;
  delete this;
}

void PeerState::readable() {
  share::ReceivedPacket received_packet;
  if (!received_packet.receive(connection_.socket(), Deadline::now())) {
    if (connection_.hung_up()) owner_gone(share::Connection::End::hung_up);
    return;
  }
  const share::Packet& invalidation = received_packet.packet;
  if (invalidation.type != share::PacketType::invalidate) return;
  for (const auto& route : routes_) {
    if (route->index() == invalidation.mechanism) route->link().invalidate(invalidation.value);
  }
  if (connection_.leases().take_overflow()) {
    for (const auto& route : routes_) route->link().forget_all();
  }
  mappings_.flush(users_);  // afterwards, or a map() could cache the pool again in between
  connection_.leases().acknowledge(invalidation.id.serial);
}

void PeerState::owner_gone(share::Connection::End reason) noexcept {
  subscription_.mute();
  if (!connection_.end(reason)) return;
  for (const auto& route : routes_) route->link().forget_all();
  mappings_.flush(users_);
}

// Sequentially consistent, as is map(): either this sees its View, or it sees the flag.
Result<void> PeerState::freeze() {
  frozen_.store(true);
  mappings_.flush(users_);
  const std::uint64_t views = users_.load() & ~peer_bit;
  if (views == 0) return {};
  frozen_.store(false);
  return fail(Errc::busy, views, views == 1 ? " View is" : " Views are", " held; reset each first");
}

void PeerState::suspend() noexcept {
  for (const auto& route : routes_) route->link().drop_idle();
}

// After a restart the owner's pid, and all that was made from it, may mean something else.
Result<void> PeerState::resume(bool restarted) {
  if (restarted) owner_gone(share::Connection::End::restarted);
  return {};
}

}  // namespace pinyard::detail
