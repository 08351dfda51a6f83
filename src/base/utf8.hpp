#pragma once

#include <bit>
#include <cstddef>
#include <optional>
#include <string_view>

namespace pinyard {

// Takes one character from the front of `text`, which is not empty. Where the bytes are not
// well-formed UTF-8, it takes one byte and returns nothing.
constexpr std::optional<char32_t> take_utf8(std::string_view& text) noexcept {
  constexpr char32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
  const auto first = static_cast<unsigned char>(text.front());
  const auto length = static_cast<std::size_t>(std::countl_one(first));
  text.remove_prefix(1);
  if (length == 0) return first;
  if (length == 1 || length > 4 || text.size() < length - 1) return std::nullopt;

  char32_t code = first & 0x7fU >> length;
  for (const char byte : text.substr(0, length - 1)) {
    if ((byte & 0xc0) != 0x80) return std::nullopt;
    code = code << 6 | (byte & 0x3f);
  }
  if (code < smallest[length] || code > 0x10ffff || code >> 11 == 0xd800 >> 11) return std::nullopt;
  text.remove_prefix(length - 1);
  return code;
}

}  // namespace pinyard
