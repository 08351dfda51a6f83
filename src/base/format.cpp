#include "base/format.hpp"

#include <charconv>

namespace pinyard {

void Message::append(std::initializer_list<Part> parts) noexcept {
  for (const Part& part : parts) put(part);
  text_[size_] = '\0';
}

void Message::put(const Part& part) noexcept {
  switch (part.kind) {
    case Part::Kind::text: return put_text(part.text);
    case Part::Kind::quoted: return put_quoted(part.text);
    case Part::Kind::size: return put_size(part.number);
    case Part::Kind::unsigned_number: return put_number(part.number, 10);
    case Part::Kind::hex: put_text("0x"); return put_number(part.number, 16);
    case Part::Kind::signed_number:
      if (static_cast<std::int64_t>(part.number) >= 0) return put_number(part.number, 10);
      put_text("-");
      return put_number(0 - part.number, 10);
  }
}

void Message::put_text(std::string_view text) noexcept {
  size_ += text.copy(text_.data() + size_, text_.size() - 1 - size_);
}

void Message::put_number(std::uint64_t number, int base) noexcept {
  char digits[20];
  put_text({digits, std::to_chars(digits, digits + sizeof digits, number, base).ptr});
}

void Message::put_size(std::uint64_t bytes) noexcept {
  if (bytes < 1024) {
    put_number(bytes, 10);
    return put_text(bytes == 1 ? " byte" : " bytes");
  }
  constexpr std::string_view units[] = {" KiB", " MiB", " GiB", " TiB", " PiB", " EiB"};
  std::size_t unit = 0;
  for (; bytes >= 1024 * 1024; bytes /= 1024) ++unit;
  const std::uint64_t tenths = (bytes * 10 + 512) / 1024;
  put_number(tenths / 10, 10);
  if (bytes % 1024 != 0) {
    put_text(".");
    put_number(tenths % 10, 10);
  }
  put_text(units[unit]);
}

void Message::put_quoted(std::string_view text) noexcept {
  constexpr std::size_t longest = 200;
  put_text("\"");
  for (const char& c : text.substr(0, longest)) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte >= 0x20 && byte != 0x7f) {
      put_text({&c, 1});
    } else {
      put_text(byte < 0x10 ? "\\x0" : "\\x");
      put_number(byte, 16);
    }
  }
  put_text(text.size() > longest ? "...\"" : "\"");
}

std::string join_parts(std::initializer_list<Part> parts) {
  std::string text;
  for (const Part& part : parts) {
    if (part.kind == Part::Kind::text) {
      text += part.text;
    } else {
      text += Message{part}.view();
    }
  }
  return text;
}

}  // namespace pinyard
