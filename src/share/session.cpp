#include "share/session.hpp"

#include "base/log.hpp"
#include "share/ledger.hpp"
#include "share/roster.hpp"

namespace pinyard::share {
namespace {

// Nobody waits for a borrower that does not read its answer.
void send_answer(int socket, const Result<component::Piece>& piece) noexcept {
  if (piece) {
    (void)send_packet(socket, {.verb = Verb::piece, .value = piece->size}, at_once(),
                      {piece->file.get()});
  } else {
    (void)send_packet(socket, Packet::failure(piece.error()), at_once());
  }
}

}  // namespace

Session::Session(Ledger& ledger, const Roster& roster, LeaseTable leases,
                 std::function<void()> hung_up)
    : ledger_{ledger}, roster_{roster}, leases_{std::move(leases)}, hung_up_{std::move(hung_up)} {}

Result<void> Session::start(EventLoop& loop, Socket& socket) {
  PINYARD_TRY(watch_.start(loop, socket.get(), *this));
  socket_ = std::move(socket);
  return {};
}

std::uint64_t Session::send_notice(MechanismIndex mechanism, component::Token token) noexcept {
  const Packet notice{
      .verb = Verb::notice, .mechanism = mechanism, .id = {.serial = notices_ + 1}, .value = token};
  return send_packet(socket(), notice, at_once()) ? ++notices_ : 0;
}

// Garbage is skipped rather than punished: a borrower that lives on keeps its leases.
void Session::readable() {
  Delivery delivery;
  if (const auto received = delivery.receive(socket(), at_once()); !received) {
    if (share::hung_up(socket_)) return std::function{hung_up_}();
    return log::write(log::Level::debug, "share: skipped a message: ", received.error().message());
  }
  const Packet& packet = delivery.packet;
  if (packet.mechanism >= roster_.members().size()) return;

  if (packet.verb == Verb::post) {
    pass_to_helper(packet);
  } else if (packet.verb == Verb::dismiss) {
    helpers_[packet.mechanism].reset();
  } else if (delivery.descriptors.size() == 1) {
    send_answer(delivery.descriptors[0].get(), guarded([&] { return answer(packet); }));
  }
}

Result<component::Piece> Session::answer(const Packet& request) {
  if (request.verb == Verb::fetch) return fetch(request);
  if (request.verb == Verb::hire) return hire(request.mechanism);
  return Error::literal(Errc::invalid, "the owner does not know this request");
}

Result<component::Piece> Session::fetch(const Packet& request) {
  return ledger_.visit(request.id, [&](const LoanRecord* record) -> Result<component::Piece> {
    if (record == nullptr) return Error::literal(Errc::stale, "the export has ended");
    component::Offer* offer = record->offer_of(request.mechanism);
    if (offer == nullptr || request.value > UINT32_MAX) {
      return Error::literal(Errc::invalid, "the export has no such descriptor");
    }
    return offer->piece(static_cast<std::uint32_t>(request.value));
  });
}

Result<component::Piece> Session::hire(MechanismIndex mechanism) {
  auto helper = roster_.members()[mechanism].lender->helper();
  PINYARD_TRY(helper);
  helpers_[mechanism] = std::move(*helper);
  return helpers_[mechanism]->piece();
}

void Session::pass_to_helper(const Packet& post) {
  component::Helper* helper = helpers_[post.mechanism].get();
  if (helper == nullptr) return;
  const component::Lender& lender = *roster_.members()[post.mechanism].lender;
  ledger_.visit(post.id, [&](const LoanRecord* record) {
    const bool served = record != nullptr && lender.carries(record->lent.buffer);
    helper->serve(served ? &record->lent : nullptr, post.data);
  });
}

}  // namespace pinyard::share
