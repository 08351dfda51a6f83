// What crosses an endpoint's sockets.
#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <vector>

#include "os/listener.hpp"
#include "share/protocol/handle.hpp"

namespace pinyard::share {

inline constexpr std::size_t max_packet_size = os::Listener::max_request_size;

// A request that wants an answer brings a socket for it, so that any number of threads can wait at
// once and a late answer reaches nobody.
enum class PacketType : std::uint8_t {
  // From the borrower:
  hello,        // value: the endpoint; data: the peer's secret
  fetch,        // mechanism, id; value: the file's index; brings a socket
  start_proxy,  // mechanism; brings a socket
  post,         // mechanism, id, data
  stop_proxy,   // mechanism
  // From the owner:
  accept,      // value: the epoch; id.serial: the session's number; data: the owner's secret and
               // the probe's handle; brings two tables
  file,        // value: the size; brings the descriptor
  failure,     // value: the Errc; id.slot: the native code; data: the message
  invalidate,  // mechanism; value: the CacheKey; id.serial: the number to acknowledge
};

struct Packet {
  static Result<Packet> read(Wire wire) noexcept;  // borrows `data`
  static Packet failure(const Error& error) noexcept;
  std::vector<std::byte> write() const;

  PacketType type = PacketType::hello;
  MechanismIndex mechanism = 0;
  component::ExportId id = {};
  std::uint64_t value = 0;
  Wire data = {};
};

// A packet, with the bytes and descriptors that came with it.
class ReceivedPacket {
 public:
  ReceivedPacket() noexcept {}  // NOLINT(modernize-use-equals-default): leaves the bytes unwritten
  ReceivedPacket(const ReceivedPacket&) = delete;
  ReceivedPacket& operator=(const ReceivedPacket&) = delete;

  Result<void> receive(int socket, Deadline deadline);
  // The Error that a failure carries; corrupt for anything but this type with so many descriptors.
  Result<void> expect(PacketType type, std::size_t descriptor_count) const noexcept;

  Packet packet;
  std::vector<os::Descriptor> descriptors;

 private:
  std::array<std::byte, max_packet_size> bytes_;
};

Result<void> send_packet(int socket, const Packet& packet, Deadline deadline,
                         std::initializer_list<int> descriptors = {}) noexcept;

}  // namespace pinyard::share
