#include "share/owner/session.hpp"

#include "base/log.hpp"
#include "share/owner/export_registry.hpp"
#include "share/owner/mechanism_list.hpp"

namespace pinyard::share {
namespace {

// Nobody waits for a borrower that does not read its answer.
void send_answer(int socket, const Result<component::SharedFile>& shared) noexcept {
  if (shared) {
    (void)send_packet(socket, {.type = PacketType::file, .value = shared->size}, Deadline::now(),
                      {shared->file.get()});
  } else {
    (void)send_packet(socket, Packet::failure(shared.error()), Deadline::now());
  }
}

}  // namespace

Session::Session(ExportRegistry& registry, const MechanismList& mechanisms, LeaseTable leases,
                 std::function<void()> hung_up)
    : registry_{registry},
      mechanisms_{mechanisms},
      leases_{std::move(leases)},
      hung_up_{std::move(hung_up)} {}

Result<void> Session::start(os::EventLoop& loop, os::Socket& socket) {
  PINYARD_TRY(subscription_.start(loop, socket.get(), *this));
  socket_ = std::move(socket);
  return {};
}

std::uint64_t Session::send_invalidation(MechanismIndex mechanism,
                                         component::CacheKey key) noexcept {
  const Packet invalidation{.type = PacketType::invalidate,
                            .mechanism = mechanism,
                            .id = {.serial = invalidations_ + 1},
                            .value = key};
  return send_packet(socket(), invalidation, Deadline::now()) ? ++invalidations_ : 0;
}

// Garbage is skipped rather than punished: a borrower that lives on keeps its leases.
void Session::readable() {
  ReceivedPacket received_packet;
  if (const auto received = received_packet.receive(socket(), Deadline::now()); !received) {
    if (os::hung_up(socket_.get())) return std::function{hung_up_}();
    return log::write(log::Level::debug, "share: skipped a message: ", received.error().message());
  }
  const Packet& packet = received_packet.packet;
  if (packet.mechanism >= mechanisms_.entries().size()) return;

  if (packet.type == PacketType::post) {
    pass_to_proxy(packet);
  } else if (packet.type == PacketType::stop_proxy) {
    proxies_[packet.mechanism].reset();
  } else if (received_packet.descriptors.size() == 1) {
    send_answer(received_packet.descriptors[0].get(), guarded([&] { return answer(packet); }));
  }
}

Result<component::SharedFile> Session::answer(const Packet& request) {
  if (request.type == PacketType::fetch) return fetch(request);
  if (request.type == PacketType::start_proxy) return start_proxy(request.mechanism);
  return Error::literal(Errc::invalid, "the owner does not know this request");
}

Result<component::SharedFile> Session::fetch(const Packet& request) {
  return registry_.visit(
      request.id, [&](const ExportRecord* record) -> Result<component::SharedFile> {
        if (record == nullptr) return Error::literal(Errc::stale, "the export has ended");
        component::Offer* offer = record->offer_of(request.mechanism);
        if (offer == nullptr || request.value > UINT32_MAX) {
          return Error::literal(Errc::invalid, "the export has no such descriptor");
        }
        return offer->file(static_cast<std::uint32_t>(request.value));
      });
}

Result<component::SharedFile> Session::start_proxy(MechanismIndex mechanism) {
  auto proxy = mechanisms_.entries()[mechanism].exporter->make_proxy();
  PINYARD_TRY(proxy);
  proxies_[mechanism] = std::move(*proxy);
  return proxies_[mechanism]->file();
}

void Session::pass_to_proxy(const Packet& post) {
  component::Proxy* proxy = proxies_[post.mechanism].get();
  if (proxy == nullptr) return;
  const component::Exporter& exporter = *mechanisms_.entries()[post.mechanism].exporter;
  registry_.visit(post.id, [&](const ExportRecord* record) {
    const bool served = record != nullptr && exporter.carries(record->exported.buffer);
    proxy->serve(served ? &record->exported : nullptr, post.data);
  });
}

}  // namespace pinyard::share
