#include "base/wire.hpp"

#include <bit>
#include <cstring>

#include "base/failure.hpp"

namespace pinyard {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::size_t wire_header_size = 4;
constexpr std::size_t wire_checksum_size = 4;

std::uint64_t load_number(Wire bytes) noexcept {
  std::uint64_t value = 0;
  if (!bytes.empty()) std::memcpy(&value, bytes.data(), bytes.size());
  return value;
}

}  // namespace

std::uint32_t checksum(Wire bytes) noexcept {
  std::uint64_t sum = bytes.size() + 1;
  const auto mix = [&sum](std::uint64_t word) {
    sum = (sum ^ word) * 0x9e3779b97f4a7c15;
    sum ^= sum >> 32;
  };
  for (; bytes.size() >= 8; bytes = bytes.subspan(8)) mix(load_number(bytes.first(8)));
  mix(load_number(bytes));
  return static_cast<std::uint32_t>(sum);
}

WireWriter::WireWriter(const WireFormat& format) {
  bytes_.reserve(128);
  put('P').put('Y').put(format.kind).put(format.version);
}

WireWriter& WireWriter::put_number(std::uint64_t value, std::size_t width) {
  for (std::size_t i = 0; i < width; ++i) bytes_.push_back(static_cast<std::byte>(value >> 8 * i));
  return *this;
}

WireWriter& WireWriter::put_bytes(Wire bytes) {
  PINYARD_ASSERT(bytes.size() <= max_wire_size);
  put(static_cast<std::uint16_t>(bytes.size()));
  bytes_.insert(bytes_.end(), bytes.begin(), bytes.end());
  return *this;
}

std::vector<std::byte> WireWriter::finish() {
  put(checksum(bytes_));
  return std::move(bytes_);
}

Result<WireReader> WireReader::open(const WireFormat& format, Wire wire) noexcept {
  if (wire.size() > max_wire_size) {
    return fail(Errc::invalid, "not a pinyard ", format.name, ": ", wire.size(),
                " bytes, and the limit is ", max_wire_size);
  }
  if (wire.size() < wire_header_size + wire_checksum_size) {
    return fail(Errc::invalid, "not a pinyard ", format.name, ", or cut short: ", wire.size(),
                " bytes");
  }
  const auto letter = [&wire](std::size_t i) { return static_cast<char>(wire[i]); };
  if (letter(0) != 'P' || letter(1) != 'Y' || letter(2) != format.kind) {
    return fail(Errc::invalid, "these bytes are not a pinyard ", format.name);
  }
  const Wire body = wire.first(wire.size() - wire_checksum_size);
  if (checksum(body) != load_number(wire.last(wire_checksum_size))) {
    return fail(Errc::corrupt, "the ", format.name, " is cut short or damaged");
  }
  if (const auto version = static_cast<std::uint8_t>(wire[3]); version != format.version) {
    return fail(Errc::unsupported, "the ", format.name, " has version ", version,
                " and this pinyard reads version ", format.version,
                "; use the same release on both sides");
  }
  return WireReader{format.name, body.subspan(wire_header_size)};
}

Wire WireReader::take(std::size_t size) noexcept {
  overrun_ = overrun_ || size > rest_.size();
  if (overrun_) return {};
  return std::exchange(rest_, rest_.subspan(size)).first(size);
}

std::uint64_t WireReader::get_number(std::size_t width) noexcept {
  return load_number(take(width));
}

Wire WireReader::get_bytes() noexcept { return take(get<std::uint16_t>()); }

std::string_view WireReader::get_text() noexcept {
  const Wire bytes = get_bytes();
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

Result<void> WireReader::finish() const noexcept {
  if (!overrun_ && rest_.empty()) return {};
  return fail(Errc::corrupt, "the ", name_, " has the wrong length for its fields");
}

}  // namespace pinyard
