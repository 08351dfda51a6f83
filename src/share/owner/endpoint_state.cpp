#include "share/owner/endpoint_state.hpp"

#include <sys/prctl.h>

#include "base/lifetime.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "os/exit.hpp"
#include "os/identity.hpp"
#include "settings/share.hpp"

namespace pinyard::detail {
namespace {

Result<void> admit_any_ptracer() noexcept {
  // EINVAL: the kernel has no Yama, so there is nothing to loosen.
  if (::prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0) == 0 || errno == EINVAL) return {};
  return system_failure(errno, "cannot allow any ptracer");
}

void refuse_client(const os::Socket& client, const Error& cause) noexcept {
  const Error reason =
      cause.native() == EMFILE
          ? with_context(cause, "the owner is out of descriptors (raise its ulimit -n)")
      : cause.native() == EACCES ? with_context(cause, "the endpoint lacks allow_other_users")
                                 : cause;
  log::write(log::Level::info, "share: refused a client: ", reason.message());
  (void)share::send_packet(client.get(), share::Packet::failure(reason), Deadline::now());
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
    if (os::exits_from_signal_handler()) return;  // the interrupted call may hold any lock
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
  PINYARD_TRY(mechanisms_.fill(mechanisms, sessions_));

  probe_.exported = {table_.probe(), Access::remote_read};
  PINYARD_TRY(registry_.add(probe_));
  PINYARD_TRY(offer_probe());

  PINYARD_TRY(loop_.open());
  PINYARD_TRY(listen());
  PINYARD_TRY(start_serving());
  auto enrolment = checkpoints::Enrolment::create(*this);
  PINYARD_TRY(enrolment);
  enrolment_ = std::move(*enrolment);
  return {};
}

// Needs no carrier: a list may name only mechanisms for other kinds of memory.
Result<void> EndpointState::offer_probe() {
  probe_.offers.clear();
  share::HandleWriter handle{id_, probe_.exported.buffer, probe_.exported.access};
  PINYARD_TRY(collect_offers(probe_, {}, handle));
  probe_.handle = handle.finish(probe_.id);
  return {};
}

Result<void> EndpointState::listen() {
  share::Address address{.endpoint = id_,
                         .process = os::identity().nonce,
                         .peer_secret = share::Secret::random(),
                         .owner_secret = share::Secret::random()};
  auto socket = socket_file_.emplace().listen(path_, any_user_ ? 0666 : 0600);
  PINYARD_TRY(socket);
  const auto answer = [this, address](auto& client, auto& hello) {
    return admit(client, hello, address);
  };
  listener_.emplace(
      loop_, std::move(*socket),
      os::Listener::Options{.any_user = any_user_, .answer = answer, .refuse = refuse_client});
  PINYARD_TRY(listener_->start());
  address.socket = socket_file_->name();
  if (!path_.empty()) path_ = address.socket;  // the working directory may change

  for (const auto& entry : mechanisms_.entries()) {
    address.mechanisms.emplace_back(entry.mechanism->name());
  }
  auto bytes = address.write();
  PINYARD_TRY(bytes);
  address_.store(&addresses_.emplace_back(std::move(*bytes)));
  return {};
}

Result<void> EndpointState::admit(os::Socket& socket, const os::Listener::Request& request,
                                  const share::Address& address) {
  const auto hello = share::Packet::read(request.bytes);
  PINYARD_TRY(hello);
  if (hello->type != share::PacketType::hello || request.descriptor_count != 0) {
    return Error::literal(Errc::corrupt, "the other side sent an unexpected message");
  }
  if (hello->value != id_) {
    return Error::literal(Errc::gone, "another endpoint has taken that one's socket");
  }
  if (!address.peer_secret.matches(hello->data)) {
    return Error::literal(Errc::denied, "the address holds the wrong secret, or an old one");
  }
  std::vector<std::byte> data = probe_.handle;
  const Wire secret = address.owner_secret.bytes();
  data.insert(data.begin(), secret.begin(), secret.end());
  const share::Packet packet{
      .type = share::PacketType::accept, .value = table_.epoch(), .data = data};
  return sessions_.admit(loop_, socket, registry_, mechanisms_, packet, table_.file());
}

Result<void> EndpointState::start_serving() {
  return loop_.start("pinyard-share",
                     [this] { table_.show_alive_during([this] { loop_.run(); }); });
}

Result<void> EndpointState::check_usable() const noexcept {
  if (inherited()) return os::forked_error("endpoint");
  if (frozen_.load()) return checkpoints::frozen_error();
  return {};
}

Result<void> EndpointState::lend(share::ExportRecord& record, const ShareOptions& options) {
  const Buffer buffer = record.exported.buffer;
  share::HandleWriter handle{id_, buffer, record.exported.access};
  PINYARD_TRY(collect_offers(record, options, handle));
  if (!handle.has_carrier()) {
    return fail(Errc::unsupported, "none of this endpoint's mechanisms carries this ",
                to_string(buffer.memory()), " memory", mechanisms_.absent().text());
  }
  PINYARD_TRY(registry_.add(record));
  AtScopeEnd undo{[&] { registry_.remove(record); }};
  record.handle = handle.finish(record.id);
  undo.dismiss();
  return {};
}

// Fails only if a mechanism refused the buffer and no other took it.
Result<void> EndpointState::collect_offers(share::ExportRecord& record, const ShareOptions& options,
                                           share::HandleWriter& handle) {
  Result<void> first_refusal;
  for (const auto& entry : mechanisms_.entries()) {
    if (!entry.exporter->carries(record.exported.buffer)) continue;
    auto offer = entry.exporter->offer(record.exported.buffer, record.exported.access, options);
    auto added = offer ? handle.add_carrier(entry.index, *offer ? (*offer)->payload() : Wire{})
                       : Result<void>{offer.error()};
    if (!added) {
      log::write(log::Level::info, "share: ", entry.mechanism->name(),
                 " refuses a buffer: ", added.error().message());
      if (first_refusal) first_refusal = std::move(added);
    } else if (*offer) {
      record.offers.push_back({entry.index, std::move(*offer)});
    }
  }
  return handle.has_carrier() ? Result<void>{} : first_refusal;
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
  registry_.restart();
  sessions_.close_all();
  listener_.reset();
  for (const auto& entry : mechanisms_.entries()) entry.exporter->restart();
  PINYARD_TRY(offer_probe());
  return listen();
}

}  // namespace pinyard::detail
