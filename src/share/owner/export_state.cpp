#include "share/owner/export_state.hpp"

#include "base/range.hpp"
#include "os/futex.hpp"

namespace pinyard::detail {
namespace {

// Polls, so that a borrower never needs a system call to end a lease.
template <class Condition>
bool poll_until(Deadline deadline, Condition met) {
  using namespace std::chrono_literals;
  for (std::chrono::nanoseconds pause = 10us; !met(); pause = std::min(2 * pause, 2'000'000ns)) {
    if (deadline.passed()) return false;
    os::sleep_for(std::min(pause, deadline.left()));
  }
  return true;
}

Result<void> check_shareable(Buffer buffer, Access access) noexcept {
  if (buffer.size() != 0) PINYARD_TRY(checked_range(buffer));
  if (!fits(buffer.address(), buffer.size(), INT64_MAX)) {
    return fail(Errc::invalid, Size{buffer.size()}, " at ", Hex{buffer.address()},
                " lie outside any process's memory");
  }
  if (!allows(Access::all, access)) {
    return fail(Errc::invalid, Hex{static_cast<std::uint32_t>(access)}, " is not a set of Access");
  }
  if (buffer.read_only() &&
      (access & (Access::remote_write | Access::remote_atomic)) != Access::none) {
    return Error::literal(Errc::denied, "a read-only buffer can be shared for remote_read alone");
  }
  return {};
}

}  // namespace

Result<std::unique_ptr<ExportState>> ExportState::create(EndpointState& endpoint, Buffer buffer,
                                                         Access access,
                                                         const ShareOptions& options) {
  PINYARD_TRY(endpoint.check_usable());
  PINYARD_TRY(check_shareable(buffer, access));
  if (options.after && (buffer.memory() == Memory::host || buffer.memory() == Memory::mmio)) {
    return Error::literal(Errc::unsupported,
                          "only GPU memory can be shared after a stream; synchronise it first");
  }
  return start(endpoint, buffer, access, options);
}

Result<std::unique_ptr<ExportState>> ExportState::create_for_all(EndpointState& endpoint,
                                                                 Access access) {
  PINYARD_TRY(endpoint.check_usable());
  PINYARD_TRY(check_shareable({}, access));
  return start(endpoint, component::all_memory, access, {});
}

Result<std::unique_ptr<ExportState>> ExportState::start(EndpointState& endpoint, Buffer buffer,
                                                        Access access,
                                                        const ShareOptions& options) {
  auto state = std::make_unique<ExportState>(endpoint);
  state->record_.exported = {buffer, access};
  PINYARD_TRY(endpoint.lend(state->record_, options));
  return state;
}

ExportState::~ExportState() {
  if (record_.handle.empty()) return;
  // The slot stays ours until its leases have been counted.
  endpoint_->registry().end(record_);
  share::Sessions& sessions = endpoint_->sessions();
  if (allows(record_.exported.access, Access::remote_write)) {
    poll_until(Deadline::never(), [&] { return !sessions.may_be_written(record_.id); });
  }
  if (!record_.offers.empty() && sessions.may_be_viewed(record_.id)) {
    for (const auto& carried : record_.offers) carried.offer->abandon(record_.exported.buffer);
  }
  endpoint_->registry().remove(record_);
}

Result<void> ExportState::revoke(Deadline deadline) {
  if (inherited()) return os::forked_error("export");
  endpoint_->registry().end(record_);
  if (!invalidations_) PINYARD_TRY(await_leases(deadline));
  PINYARD_TRY(await_invalidations(deadline));
  record_.offers.clear();
  return {};
}

Result<void> ExportState::await_leases(Deadline deadline) {
  share::Sessions& sessions = endpoint_->sessions();
  std::size_t holders = 0;
  if (!poll_until(deadline,
                  [&] { return (holders = sessions.count_lease_holders(record_.id)) == 0; })) {
    return fail(Errc::timed_out, holders, holders == 1 ? " peer is" : " peers are",
                " still viewing or writing the buffer; call revoke() again before reusing it");
  }
  std::vector<share::Invalidation> invalidations;
  for (const auto& [mechanism, offer] : record_.offers) {
    if (offer->key() != 0) sessions.add_invalidations(mechanism, offer->key(), invalidations);
  }
  invalidations_ = std::move(invalidations);
  return {};
}

Result<void> ExportState::await_invalidations(Deadline deadline) {
  std::vector<share::Invalidation>& invalidations = invalidations_.value();
  const auto all_answered = [&] {
    endpoint_->sessions().advance(invalidations);
    return invalidations.empty();
  };
  if (poll_until(deadline, all_answered)) return {};
  return fail(Errc::timed_out, invalidations.size(),
              invalidations.size() == 1 ? " peer has" : " peers have",
              " not yet let go of the memory; call revoke() again before freeing it");
}

}  // namespace pinyard::detail
