#include "share/protocol/address.hpp"

#include "base/wire.hpp"
#include "os/identity.hpp"
#include "share/protocol/handle.hpp"

namespace pinyard::share {
namespace {

// Its version stands for all that two connected processes share: packets, tables and the ring.
constexpr WireFormat address_format{'A', 3, "endpoint address"};

}  // namespace

Secret Secret::random() noexcept { return {{os::random_word(), os::random_word()}}; }

bool Secret::matches(Wire offered) const noexcept {
  const Wire own = bytes();
  if (offered.size() != own.size()) return false;
  std::byte difference{};
  for (std::size_t i = 0; i < own.size(); ++i) difference |= own[i] ^ offered[i];
  return difference == std::byte{};
}

Result<Address> Address::read(Wire wire) {
  if (wire.size() > max_address_size) {
    return fail(Errc::invalid, "not a pinyard endpoint address: ", wire.size(),
                " bytes, and the limit is ", max_address_size);
  }
  auto reader = WireReader::open(address_format, wire);
  PINYARD_TRY(reader);
  Address address;
  address.endpoint = reader->get<std::uint64_t>();
  address.process = reader->get<std::uint64_t>();
  for (auto& word : address.peer_secret.words) word = reader->get<std::uint64_t>();
  for (auto& word : address.owner_secret.words) word = reader->get<std::uint64_t>();
  address.socket = reader->get_text();
  const std::size_t mechanisms = reader->get<std::uint8_t>();
  if (mechanisms > max_mechanisms) {
    return fail(Errc::corrupt, "the endpoint address names ", mechanisms,
                " mechanisms, and the limit is ", max_mechanisms);
  }
  address.mechanisms.resize(mechanisms);
  for (std::string& name : address.mechanisms) name = reader->get_text();
  PINYARD_TRY(reader->finish());
  return address;
}

Result<std::vector<std::byte>> Address::write() const {
  WireWriter writer{address_format};
  writer.put(endpoint).put(process);
  for (const auto word : peer_secret.words) writer.put(word);
  for (const auto word : owner_secret.words) writer.put(word);
  writer.put_text(socket).put(static_cast<std::uint8_t>(mechanisms.size()));
  for (const std::string& name : mechanisms) writer.put_text(name);
  std::vector<std::byte> bytes = writer.finish();
  if (bytes.size() > max_address_size) {
    return fail(Errc::exhausted, "the address would take ", bytes.size(),
                " bytes and the limit is ", max_address_size, "; name fewer mechanisms");
  }
  return bytes;
}

}  // namespace pinyard::share
