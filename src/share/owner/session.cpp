#include "share/owner/session.hpp"

#include <csignal>

#include "base/log.hpp"
#include "os/file_lock.hpp"
#include "os/stopped.hpp"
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

Session::Session(std::uint64_t number, const os::DescriptorRef& export_table,
                 ExportRegistry& registry, const MechanismList& mechanisms, LeaseTable leases,
                 std::function<void()> hung_up)
    : number_{number},
      export_table_{export_table},
      registry_{registry},
      mechanisms_{mechanisms},
      leases_{std::move(leases)},
      hung_up_{std::move(hung_up)} {}

Result<void> Session::start(os::EventLoop& loop, os::Socket& socket) {
  const auto borrower = os::peer_credentials(socket.get());
  PINYARD_TRY(borrower);
  pid_ = borrower->pid;
  PINYARD_TRY(subscription_.start(loop, socket.get(), *this));
  socket_ = std::move(socket);
  return {};
}

void Session::stop_serving() noexcept {
  subscription_.stop();
  proxies_ = {};
}

// Asks the kernel, since the service thread may be stopped for a checkpoint.
bool Session::borrower_lives() const noexcept {
  // With our own descriptors closed, only the pid is left to ask about.
  if (export_table_.lost()) return pid_ == 0 || ::kill(pid_, 0) == 0 || errno != ESRCH;
  // The socket says less: the borrower may have closed it, and a child of a raw fork keeps it open.
  if (leases_.has_lock()) return os::is_locked(export_table_, static_cast<off_t>(number_));
  return socket_ && !os::hung_up(socket());
}

bool Session::may_write(component::ExportId id) const noexcept {
  const std::optional<Use> writes = leases_.writes(id);
  return writes && borrower_lives() && !(*writes == Use::fenced_write && os::is_stopped(pid_));
}

std::uint64_t Session::send_invalidation(MechanismIndex mechanism,
                                         component::CacheKey key) noexcept {
  const Packet invalidation{.type = PacketType::invalidate,
                            .mechanism = mechanism,
                            .id = {.serial = invalidations_ + 1},
                            .value = key};
  return send_packet(socket(), invalidation, Deadline::now()) ? ++invalidations_ : 0;
}

// If the second attempt fails too, the borrower has messages yet to read, and so will see the note.
void Session::notify(MechanismIndex mechanism, component::CacheKey key) noexcept {
  if (!leases_.subscribed(mechanism) || send_invalidation(mechanism, key) != 0) return;
  leases_.note_overflow();
  send_invalidation(mechanism, key);
}

// A message that makes no sense is skipped, and the connection stays open.
void Session::readable() {
  // epoll has just reported the socket, so the program has not closed it.
  ReceivedPacket received_packet;
  if (const auto received = received_packet.receive(socket_.unchecked(), Deadline::now());
      !received) {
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
