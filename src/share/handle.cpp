#include "share/handle.hpp"

#include <cstring>

#include "base/arithmetic.hpp"
#include "base/wire.hpp"
#include "share/export_table.hpp"

namespace pinyard::share {
namespace {

constexpr WireFormat handle_format{'H', 1, "export handle"};
constexpr std::size_t payload_header_size = 2;
constexpr std::size_t max_payloads_size = max_handle_size - sizeof(HandleFields) - 16;

bool makes_sense(const HandleFields& fields) noexcept {
  return fields.serial != 0 && fields.slot < export_slots &&
         fields.memory <= static_cast<std::uint16_t>(Memory::cuda_managed) &&
         fits(fields.address, fields.size, INT64_MAX);
}

}  // namespace

Result<Handle> Handle::read(Wire wire) noexcept {
  auto reader = WireReader::open(handle_format, wire);
  PINYARD_TRY(reader);
  const Wire body = reader->get_bytes();
  PINYARD_TRY(reader->finish());

  Handle handle;
  if (body.size() >= sizeof(HandleFields)) [[likely]] {
    std::memcpy(&handle.fields_, body.data(), sizeof(HandleFields));
    handle.payloads_ = body.subspan(sizeof(HandleFields));
  }
  if (!makes_sense(handle.fields_)) [[unlikely]] {
    return Error::literal(Errc::corrupt, "the export handle describes no possible export");
  }
  return handle;
}

Wire Handle::payload_of(MechanismIndex index) const noexcept {
  for (Wire rest = payloads_; rest.size() >= payload_header_size;) {
    const auto carrier = static_cast<MechanismIndex>(rest[0]);
    const auto size = static_cast<std::size_t>(rest[1]);
    if (!fits(payload_header_size, size, rest.size())) break;
    if (carrier == index) return rest.subspan(payload_header_size, size);
    rest = rest.subspan(payload_header_size + size);
  }
  return {};
}

HandleWriter::HandleWriter(std::uint64_t endpoint, Buffer buffer, Access access) noexcept
    : fields_{.endpoint = endpoint,
              .address = buffer.address(),
              .size = buffer.size(),
              .device = buffer.device(),
              .access = static_cast<std::uint32_t>(access),
              .memory = static_cast<std::uint16_t>(buffer.memory())} {}

Result<void> HandleWriter::add_carrier(MechanismIndex index, Wire payload) {
  if (payload.size() > component::max_payload_size ||
      !fits(payloads_.size(), payload_header_size + payload.size(), max_payloads_size)) {
    return fail(Errc::exhausted, "a handle has no room for a payload of ", Size{payload.size()});
  }
  if (!payload.empty()) {
    payloads_.push_back(static_cast<std::byte>(index));
    payloads_.push_back(static_cast<std::byte>(payload.size()));
    payloads_.insert(payloads_.end(), payload.begin(), payload.end());
  }
  fields_.carriers = static_cast<std::uint16_t>(fields_.carriers | 1U << index);
  return {};
}

std::vector<std::byte> HandleWriter::finish(component::ExportId id) {
  fields_.serial = id.serial;
  fields_.slot = id.slot;
  std::vector<std::byte> body(sizeof fields_ + payloads_.size());
  std::memcpy(body.data(), &fields_, sizeof fields_);
  std::ranges::copy(payloads_, body.begin() + sizeof fields_);
  return WireWriter{handle_format}.put_bytes(body).finish();
}

}  // namespace pinyard::share
