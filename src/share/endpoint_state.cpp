#include "share/endpoint_state.hpp"

#include <sys/prctl.h>

#include "base/lifetime.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "component/settings/share.hpp"
#include "os/identity.hpp"

namespace pinyard::inline v1::detail {
namespace {

Result<void> admit_any_ptracer() noexcept {
  // EINVAL: the kernel has no Yama, so there is nothing to loosen.
  if (::prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0) == 0 || errno == EINVAL) return {};
  return system_failure(errno, "cannot allow any ptracer");
}

}  // namespace

EndpointState::EndpointState(share::ExportTable table, const EndpointOptions& options)
    : id_{os::random_word()},
      path_{options.path},
      any_user_{options.allow_other_users},
      table_{std::move(table)} {}

EndpointState::~EndpointState() {
  enrolment_.reset();
  table_.set_epoch(share::ExportTable::closed_epoch);
  loop_.stop();
  sessions_.close_all();
}

void EndpointState::Release::operator()(EndpointState* state) const noexcept {
  // Acquire and release: whatever any holder did precedes the destruction.
  if (!state->inherited() && state->references_.fetch_sub(1, std::memory_order_acq_rel) == 1) {
    const CancelDeferred deferred;
    delete state;
  }
}

EndpointState::Reference EndpointState::reference() noexcept {
  references_.fetch_add(1, std::memory_order_relaxed);
  return Reference{this};
}

Result<EndpointState::Reference> EndpointState::create(const EndpointOptions& options) {
  PINYARD_TRY(settings::check());
  auto table = share::ExportTable::create();
  PINYARD_TRY(table);
  Reference state{new EndpointState{std::move(*table), options}};
  const bool listed = !trimmed(options.mechanisms).empty();
  PINYARD_TRY(state->open(listed ? options.mechanisms : settings::share_mechanisms.get()));
  if (options.allow_any_ptracer) PINYARD_TRY(admit_any_ptracer());
  return state;
}

Result<void> EndpointState::open(std::string_view mechanisms) {
  table_.set_epoch(1);
  PINYARD_TRY(roster_.fill(mechanisms, sessions_));

  // Needs no carrier: a list may name only mechanisms for other kinds of memory.
  probe_.lent = {table_.probe(), Access::remote_read};
  share::HandleWriter handle{id_, probe_.lent.buffer, probe_.lent.access};
  PINYARD_TRY(collect_offers(probe_, {}, handle));
  PINYARD_TRY(begin_loan(probe_, handle));

  PINYARD_TRY(loop_.open());
  PINYARD_TRY(open_door());
  PINYARD_TRY(start_serving());
  auto enrolment = component::Enrolment::create(*this);
  PINYARD_TRY(enrolment);
  enrolment_ = std::move(*enrolment);
  return {};
}

Result<void> EndpointState::open_door() {
  share::Address address{.endpoint = id_,
                         .process = os::identity().nonce,
                         .password = share::Secret::random(),
                         .countersign = share::Secret::random()};
  const auto admit = [this, countersign = address.countersign](share::Socket& socket) {
    return welcome(socket, countersign);
  };
  door_.emplace(loop_, share::DoorOptions{path_, any_user_, id_, address.password, admit});
  PINYARD_TRY(door_->open());
  address.socket = door_->name();
  if (!path_.empty()) path_ = address.socket;  // the working directory may change

  for (const auto& member : roster_.members()) {
    const Wire advert = member.lender->advert();
    address.adverts.push_back(
        {std::string{member.mechanism->name()}, {advert.begin(), advert.end()}});
  }
  auto bytes = address.write();
  PINYARD_TRY(bytes);
  address_.store(&addresses_.emplace_back(std::move(*bytes)));
  return {};
}

Result<void> EndpointState::welcome(share::Socket& socket, const share::Secret& countersign) {
  std::vector<std::byte> data = probe_.handle;
  data.insert(data.begin(), countersign.bytes().begin(), countersign.bytes().end());
  const share::Packet packet{.verb = share::Verb::welcome, .value = table_.epoch(), .data = data};
  return sessions_.admit(loop_, socket, ledger_, roster_, packet, table_.file());
}

Result<void> EndpointState::start_serving() {
  return loop_.start([this] { table_.show_alive_during([this] { loop_.run(); }); });
}

Result<void> EndpointState::check_usable() const noexcept {
  if (inherited()) return os::forked_error("endpoint");
  if (frozen_.load()) return component::frozen_error();
  return {};
}

Result<void> EndpointState::lend(share::LoanRecord& record, const ShareOptions& options) {
  const Buffer buffer = record.lent.buffer;
  share::HandleWriter handle{id_, buffer, record.lent.access};
  PINYARD_TRY(collect_offers(record, options, handle));
  if (!handle.has_carrier()) {
    return fail(Errc::unsupported, "none of this endpoint's mechanisms carries this ",
                to_string(buffer.memory()), " memory", roster_.absent().text());
  }
  return begin_loan(record, handle);
}

// Fails only if a mechanism refused the buffer and no other took it.
Result<void> EndpointState::collect_offers(share::LoanRecord& record, const ShareOptions& options,
                                           share::HandleWriter& handle) {
  Result<void> first_refusal;
  for (const auto& member : roster_.members()) {
    if (!member.lender->carries(record.lent.buffer)) continue;
    auto offer = member.lender->offer(record.lent.buffer, record.lent.access, options);
    auto added = offer ? handle.add_carrier(member.index, *offer ? (*offer)->payload() : Wire{})
                       : Result<void>{offer.error()};
    if (!added) {
      log::write(log::Level::info, "share: ", member.mechanism->name(),
                 " refuses a buffer: ", added.error().message());
      if (first_refusal) first_refusal = std::move(added);
    } else if (*offer) {
      record.offers.push_back({member.index, std::move(*offer)});
    }
  }
  return handle.has_carrier() ? Result<void>{} : first_refusal;
}

Result<void> EndpointState::begin_loan(share::LoanRecord& record, share::HandleWriter& handle) {
  PINYARD_TRY(ledger_.add(record));
  AtScopeEnd undo{[&] { ledger_.remove(record); }};
  record.handle = handle.finish(record.id);
  undo.dismiss();
  return {};
}

Result<void> EndpointState::freeze() {
  frozen_.store(true);
  return {};
}

Result<void> EndpointState::resume(bool restarted) {
  if (restarted) PINYARD_TRY(restart());
  return start_serving();
}

// The socket is made afresh because the kernel tells callers the pid that it had at listen().
Result<void> EndpointState::restart() {
  table_.set_epoch(table_.epoch() + 1);
  ledger_.restart();
  sessions_.close_all();
  door_.reset();
  for (const auto& member : roster_.members()) PINYARD_TRY(member.lender->restart());
  return open_door();
}

}  // namespace pinyard::inline v1::detail
