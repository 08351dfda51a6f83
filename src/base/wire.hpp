// The codec for byte strings that travel between processes.
//
//   'P' 'Y' | kind (1 byte) | version (1 byte) | fields, little-endian | checksum (4 bytes)
//
// The checksum catches cut and garbled strings; it is no defence against forgery.
#pragma once

#include <concepts>
#include <cstdint>
#include <string_view>
#include <vector>

#include <pinyard/buffer.hpp>

namespace pinyard {

inline constexpr std::size_t max_wire_size = 4096;

struct WireFormat {
  char kind;  // unique to this format
  std::uint8_t version;
  const char* name;  // for messages: "pool descriptor"
};

class WireWriter {
 public:
  explicit WireWriter(const WireFormat& format);

  template <std::integral T>
  WireWriter& put(T value) {
    return put_number(static_cast<std::uint64_t>(value), sizeof(T));
  }
  WireWriter& put_bytes(Wire bytes);  // with its length
  WireWriter& put_text(std::string_view text) { return put_bytes(std::as_bytes(std::span{text})); }

  std::vector<std::byte> finish();

 private:
  WireWriter& put_number(std::uint64_t value, std::size_t width);

  std::vector<std::byte> bytes_;
};

// Reading past the end gives zeroes, and makes finish() fail.
class WireReader {
 public:
  // invalid: another kind of string, or too long. corrupt: cut or garbled. unsupported: newer.
  static Result<WireReader> open(const WireFormat& format, Wire wire) noexcept;

  template <std::integral T>
  T get() noexcept {
    return static_cast<T>(get_number(sizeof(T)));
  }
  Wire get_bytes() noexcept;  // borrows from the string
  std::string_view get_text() noexcept;

  // corrupt unless exactly the fields that were written have been read.
  Result<void> finish() const noexcept;

 private:
  WireReader(const char* name, Wire fields) noexcept : name_{name}, rest_{fields} {}
  Wire take(std::size_t size) noexcept;
  std::uint64_t get_number(std::size_t width) noexcept;

  const char* name_;
  Wire rest_;
  bool overrun_ = false;
};

// Stored in files and sent between releases, so it never changes.
std::uint32_t checksum(Wire bytes) noexcept;

}  // namespace pinyard
