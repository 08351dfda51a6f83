// Builds messages from parts, without allocating.
#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

namespace pinyard {

struct Size {  // prints as "1.5 GiB"
  std::uint64_t bytes;
};
struct Hex {  // prints as "0x7f00"
  std::uint64_t value;
};
struct Quoted {  // text from outside: in quotes, control characters escaped, cut if long
  std::string_view text;
};

// One piece of a message. It borrows text, so it lives only as long as the call it is passed to.
struct Part {
  enum class Kind : std::uint8_t { text, quoted, signed_number, unsigned_number, size, hex };

  Part(std::string_view value) noexcept : text{value} {}
  Part(const std::string& value) noexcept : text{value} {}
  Part(const char* value) noexcept : text{value != nullptr ? value : "(null)"} {}
  Part(Quoted value) noexcept : kind{Kind::quoted}, text{value.text} {}
  Part(Size value) noexcept : kind{Kind::size}, number{value.bytes} {}
  Part(Hex value) noexcept : kind{Kind::hex}, number{value.value} {}
  Part(char) = delete;  // would print as a number; pass a string
  template <std::integral T>
  Part(T value) noexcept
      : kind{std::signed_integral<T> ? Kind::signed_number : Kind::unsigned_number},
        number{static_cast<std::uint64_t>(value)} {}

  Kind kind = Kind::text;
  std::string_view text;
  std::uint64_t number = 0;
};

// A message of at most 1,023 bytes; the rest is cut.
class Message {
 public:
  Message(std::initializer_list<Part> parts) noexcept { append(parts); }
  void append(std::initializer_list<Part> parts) noexcept;
  std::string_view view() const noexcept { return {text_.data(), size_}; }
  const char* c_str() const noexcept { return text_.data(); }

 private:
  void put(const Part& part) noexcept;
  void put_text(std::string_view text) noexcept;
  void put_number(std::uint64_t number, int base) noexcept;
  void put_size(std::uint64_t bytes) noexcept;
  void put_quoted(std::string_view text) noexcept;

  std::array<char, 1024> text_;
  std::size_t size_ = 0;
};

std::string join_parts(std::initializer_list<Part> parts);

// The parts as one string, of any length.
template <class... Parts>
std::string concat(const Parts&... parts) {
  return join_parts({Part{parts}...});
}

}  // namespace pinyard
