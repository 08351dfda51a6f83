#include "share/protocol/packet.hpp"

#include "base/wire.hpp"
#include "os/socket.hpp"

namespace pinyard::share {
namespace {

constexpr WireFormat packet_format{'M', 1, "socket message"};
constexpr std::size_t max_failure_text = 1024;

Error error_in(const Packet& failure) noexcept {
  const bool known = failure.value >= static_cast<std::uint64_t>(Errc::invalid) &&
                     failure.value <= static_cast<std::uint64_t>(Errc::system);
  return {known ? static_cast<Errc>(failure.value) : Errc::corrupt,
          {reinterpret_cast<const char*>(failure.data.data()), failure.data.size()},
          static_cast<int>(failure.id.slot)};
}

}  // namespace

Result<Packet> Packet::read(Wire wire) noexcept {
  auto reader = WireReader::open(packet_format, wire);
  PINYARD_TRY(reader);
  Packet packet;
  packet.type = static_cast<PacketType>(reader->get<std::uint8_t>());
  packet.mechanism = reader->get<MechanismIndex>();
  packet.id.serial = reader->get<std::uint64_t>();
  packet.id.slot = reader->get<std::uint32_t>();
  packet.value = reader->get<std::uint64_t>();
  packet.data = reader->get_bytes();
  PINYARD_TRY(reader->finish());
  return packet;
}

Packet Packet::failure(const Error& error) noexcept {
  const std::string_view text = error.message().substr(0, max_failure_text);
  return {.type = PacketType::failure,
          .id = {.slot = static_cast<std::uint32_t>(error.native())},
          .value = static_cast<std::uint64_t>(error.code()),
          .data = std::as_bytes(std::span{text})};
}

std::vector<std::byte> Packet::write() const {
  WireWriter writer{packet_format};
  writer.put(static_cast<std::uint8_t>(type)).put(mechanism).put(id.serial).put(id.slot);
  return writer.put(value).put_bytes(data).finish();
}

Result<void> ReceivedPacket::receive(int socket, Deadline deadline) {
  auto received = os::receive_message(socket, bytes_, deadline);
  PINYARD_TRY(received);
  descriptors = std::move(received->descriptors);
  auto parsed = Packet::read(std::span{bytes_}.first(received->size));
  PINYARD_TRY(parsed);
  packet = *parsed;
  return {};
}

Result<void> ReceivedPacket::expect(PacketType type, std::size_t descriptor_count) const noexcept {
  if (packet.type == type && descriptors.size() == descriptor_count) return {};
  if (packet.type == PacketType::failure) return error_in(packet);
  return Error::literal(Errc::corrupt, "the other side sent an unexpected message");
}

Result<void> send_packet(int socket, const Packet& packet, Deadline deadline,
                         std::initializer_list<int> descriptors) noexcept {
  return guarded([&] { return os::send_message(socket, packet.write(), descriptors, deadline); });
}

}  // namespace pinyard::share
