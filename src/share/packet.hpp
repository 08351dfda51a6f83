// What crosses an endpoint's sockets.
#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <vector>

#include "share/handle.hpp"

namespace pinyard::share {

inline constexpr std::size_t max_packet_size = 2048;

// A request that wants an answer brings a socket for it, so that any number of threads can wait at
// once and a late answer reaches nobody.
enum class Verb : std::uint8_t {
  // From the borrower:
  hello,    // value: the endpoint; data: the password
  fetch,    // mechanism, id; value: the piece's index; brings a socket
  hire,     // mechanism; brings a socket
  post,     // mechanism, id, data
  dismiss,  // mechanism
  // From the owner:
  welcome,  // value: the epoch; data: the countersign, then the probe's handle; brings two tables
  piece,    // value: the size; brings the descriptor
  failure,  // value: the Errc; id.slot: the native code; data: the message
  notice,   // mechanism; value: the token; id.serial: the notice's number
};

struct Packet {
  static Result<Packet> read(Wire wire) noexcept;  // borrows `data`
  static Packet failure(const Error& error) noexcept;
  std::vector<std::byte> write() const;

  Verb verb = Verb::hello;
  MechanismIndex mechanism = 0;
  component::ExportId id = {};
  std::uint64_t value = 0;
  Wire data = {};
};

// A packet, with the bytes and descriptors that came with it.
class Delivery {
 public:
  Delivery() noexcept {}  // NOLINT(modernize-use-equals-default): leaves the bytes unwritten
  Delivery(const Delivery&) = delete;
  Delivery& operator=(const Delivery&) = delete;

  Result<void> receive(int socket, Deadline deadline);
  // The Error that a failure carries; corrupt for anything but this verb with so many descriptors.
  Result<void> expect(Verb verb, std::size_t descriptor_count) const noexcept;

  Packet packet;
  std::vector<os::Descriptor> descriptors;

 private:
  std::array<std::byte, max_packet_size> bytes_;
};

Result<void> send_packet(int socket, const Packet& packet, Deadline deadline,
                         std::initializer_list<int> descriptors = {}) noexcept;

}  // namespace pinyard::share
