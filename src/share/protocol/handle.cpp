#include "share/protocol/handle.hpp"

#include <algorithm>

namespace pinyard::share {

Result<Handle> Handle::read(Wire wire) noexcept {
  if (Handle handle; handle.try_read(wire)) return handle;
  if (wire.size() > max_handle_size) {
    return fail(Errc::invalid, "not a pinyard export handle: ", wire.size(),
                " bytes, and the limit is ", max_handle_size);
  }
  const auto found = static_cast<std::uint32_t>(wire.size() < word ? 0 : word_at(wire, 0));
  if (found << 8U != tag << 8U) {
    return fail(Errc::invalid, "these ", wire.size(), " bytes are not a pinyard export handle");
  }
  if (found != tag) {
    return fail(Errc::unsupported, "the export handle has version ", found >> 24U,
                " and this pinyard reads version ", version,
                "; use the same release on both sides");
  }
  return Error::literal(Errc::corrupt, "the export handle is cut short or damaged");
}

HandleWriter::HandleWriter(std::uint64_t endpoint, Buffer buffer, Access access) noexcept
    : fields_{.endpoint = endpoint,
              .address = buffer.address(),
              .size = buffer.size(),
              .device = buffer.device(),
              .access = static_cast<std::uint32_t>(access),
              .memory = static_cast<std::uint16_t>(buffer.memory())} {}

Result<void> HandleWriter::add_carrier(MechanismIndex index, Wire payload) {
  constexpr std::size_t room = (max_handle_size - Handle::fixed_size) / Handle::word;
  const std::size_t words = payload.empty() ? 0 : 1 + divide_up(payload.size(), Handle::word);
  if (payload.size() > component::max_payload_size || !fits(payloads_.size(), words, room)) {
    return fail(Errc::exhausted, "a handle has no room for a payload of ", Size{payload.size()});
  }
  if (words != 0) {
    const std::size_t at = payloads_.size();
    payloads_.resize(at + words);
    payloads_[at] = index | std::uint64_t{payload.size()} << 32U;
    std::memcpy(&payloads_[at + 1], payload.data(), payload.size());
  }
  fields_.carriers = static_cast<std::uint16_t>(fields_.carriers | 1U << index);
  return {};
}

std::vector<std::byte> HandleWriter::finish(component::ExportId id) {
  fields_.serial = id.serial;
  fields_.slot = id.slot;
  const Wire payloads = std::as_bytes(std::span{payloads_});
  PINYARD_ASSERT(payloads.size() < max_handle_size);  // so g++ 14 sees that the sum cannot wrap
  std::vector<std::byte> bytes(Handle::fixed_size + payloads.size());
  std::memcpy(&bytes[Handle::word], &fields_, sizeof fields_);
  std::ranges::copy(payloads, bytes.begin() + Handle::fixed_size);
  Handle::seal(bytes);
  return bytes;
}

}  // namespace pinyard::share
