// The public classes, each a pointer to its state.
#include <pinyard/share.hpp>

#include <atomic>

#include "os/exit.hpp"
#include "share/owner/export_state.hpp"
#include "share/peer/peer_state.hpp"

namespace pinyard {
namespace {

// Marks a call that takes an endpoint's locks. An exit() from a signal handler may end a
// thread_local Export on top of it, before os::ExitCheck can tell.
class LendingCall {
 public:
  LendingCall() noexcept : nested_{open_.load(std::memory_order_relaxed)} { set(true); }
  LendingCall(const LendingCall&) = delete;
  LendingCall& operator=(const LendingCall&) = delete;
  ~LendingCall() { set(nested_); }

  bool interrupts_another() const noexcept { return nested_ && os::exits_from_signal_handler(); }

 private:
  static void set(bool open) noexcept {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    open_.store(open, std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);
  }

  [[gnu::tls_model("initial-exec")]] static inline constinit thread_local std::atomic<bool> open_;
  const CancelDeferred deferred_;
  const bool nested_;
};

// Calls `action` on an owner's state, if it has one. Transfers have no time for guarded().
template <class State, class Action>
auto with_state(State* state, const char* owner, Action action) noexcept
    -> decltype(action(*state)) {
  if (state == nullptr) [[unlikely]] {
    return fail(Errc::invalid, "this ", owner, " is empty");
  }
  return catch_bad_alloc([&] { return action(*state); });
}

// A move assignment. Takes the other's state before the reset, so that `x = std::move(x)` works.
template <class Owner, class State>
void take_over(Owner& owner, State*& state, State*& other) noexcept {
  State* taken = std::exchange(other, nullptr);
  owner.reset();
  state = taken;
}

Result<void> connect_from(detail::EndpointState* from, Wire address, share::Timeout timeout,
                          detail::PeerState*& peer) noexcept {
  return with_state(from, "Endpoint", [&](detail::EndpointState& endpoint) -> Result<void> {
    const CancelDeferred deferred;
    PINYARD_TRY(endpoint.check_usable());
    detail::PeerState::LocalEndpoint local{
        endpoint.reference(), endpoint.loop(), {}, endpoint.mechanisms().absent()};
    for (const auto& entry : endpoint.mechanisms().entries())
      local.mechanisms.push_back(&*entry.mechanism);
    auto state = detail::PeerState::connect(std::move(local), address, timeout);
    PINYARD_TRY(state);
    peer = state->release();
    return {};
  });
}

}  // namespace

Result<Endpoint> Endpoint::create(const EndpointOptions& options) noexcept {
  return guarded([&]() -> Result<Endpoint> {
    auto state = detail::EndpointState::create(options);
    PINYARD_TRY(state);
    Endpoint endpoint;
    endpoint.state_ = state->release();
    return endpoint;
  });
}

Endpoint& Endpoint::operator=(Endpoint&& other) noexcept {
  take_over(*this, state_, other.state_);
  return *this;
}

void Endpoint::reset() noexcept {
  const detail::EndpointState::Reference released{std::exchange(state_, nullptr)};
}

Wire Endpoint::address() const noexcept { return state_ != nullptr ? state_->address() : Wire{}; }

Result<Export> Endpoint::share(Buffer buffer, Access access, ShareOptions options) noexcept {
  return with_state(state_, "Endpoint", [&](detail::EndpointState& endpoint) -> Result<Export> {
    const LendingCall call;
    auto state = detail::ExportState::create(endpoint, buffer, access, options);
    PINYARD_TRY(state);
    Export exported;
    exported.state_ = state->release();
    return exported;
  });
}

Result<Export> Endpoint::share_all(Access access) noexcept {
  return with_state(state_, "Endpoint", [&](detail::EndpointState& endpoint) -> Result<Export> {
    const LendingCall call;
    auto state = detail::ExportState::create_for_all(endpoint, access);
    PINYARD_TRY(state);
    Export exported;
    exported.state_ = state->release();
    return exported;
  });
}

Result<Peer> Endpoint::connect(Wire address) noexcept {
  Peer peer;
  PINYARD_TRY(connect_from(state_, address, {}, peer.state_));
  return peer;
}

Result<Peer> Endpoint::connect(Wire address, std::chrono::nanoseconds wait) noexcept {
  Peer peer;
  PINYARD_TRY(connect_from(state_, address, {wait}, peer.state_));
  return peer;
}

Export& Export::operator=(Export&& other) noexcept {
  take_over(*this, state_, other.state_);
  return *this;
}

void Export::reset() noexcept {
  const detail::ExportState* state = std::exchange(state_, nullptr);
  if (state == nullptr || state->inherited()) return;
  const LendingCall call;
  if (call.interrupts_another() || os::ExitCheck::in_signal_handler()) {
    return state->end_without_locks();
  }
  delete state;
}

Wire Export::handle() const noexcept { return state_ != nullptr ? state_->handle() : Wire{}; }

Result<void> Export::revoke(std::chrono::nanoseconds wait) noexcept {
  const LendingCall call;
  return with_state(state_, "Export", [&](auto& state) { return state.revoke(Deadline{wait}); });
}

Peer& Peer::operator=(Peer&& other) noexcept {
  take_over(*this, state_, other.state_);
  return *this;
}

void Peer::reset() noexcept {
  if (state_ != nullptr) std::exchange(state_, nullptr)->release_peer();
}

Result<View> Peer::map(Wire handle, Access access, MapOptions options) noexcept {
  return with_state(state_, "Peer", [&](auto& peer) { return peer.map(handle, access, options); });
}

Result<View> Peer::map(Wire handle, std::size_t offset, std::size_t size, Access access,
                       MapOptions options) noexcept {
  return with_state(state_, "Peer",
                    [&](auto& peer) { return peer.map(handle, offset, size, access, options); });
}

Result<void> Peer::read(Wire handle, std::size_t offset, Buffer to) noexcept {
  return with_state(state_, "Peer", [&](detail::PeerState& peer) {
    return peer.transfer<share::Direction::read>(handle, offset, to);
  });
}

Result<void> Peer::write(Wire handle, std::size_t offset, Buffer from) noexcept {
  return with_state(state_, "Peer", [&](detail::PeerState& peer) {
    return peer.transfer<share::Direction::write>(handle, offset, from);
  });
}

Result<void> Peer::read(Wire handle, std::span<const Piece> pieces) noexcept {
  return with_state(state_, "Peer", [&](detail::PeerState& peer) {
    return peer.transfer<share::Direction::read>(handle, pieces);
  });
}

Result<void> Peer::write(Wire handle, std::span<const Piece> pieces) noexcept {
  return with_state(state_, "Peer", [&](detail::PeerState& peer) {
    return peer.transfer<share::Direction::write>(handle, pieces);
  });
}

Result<std::string_view> Peer::mechanism(Wire handle) const noexcept {
  return with_state(state_, "Peer", [&](auto& peer) { return peer.mechanism(handle); });
}

Result<std::string_view> Peer::mechanism_at(Wire handle, std::size_t offset,
                                            std::size_t size) noexcept {
  return with_state(state_, "Peer",
                    [&](auto& peer) { return peer.mechanism(handle, offset, size); });
}

Result<void> Peer::supports(std::string_view mechanism) const noexcept {
  return with_state(state_, "Peer", [&](auto& peer) { return peer.supports(mechanism); });
}

View& View::operator=(View&& other) noexcept {
  View taken{std::move(other)};
  std::swap(buffer_, taken.buffer_);
  std::swap(state_, taken.state_);
  return *this;
}

void View::reset() noexcept {
  if (state_.peer != nullptr) std::exchange(state_.peer, nullptr)->release_view(state_);
  buffer_ = {};
}

bool View::stale() const noexcept { return state_.peer == nullptr || state_.peer->stale(state_); }

}  // namespace pinyard
