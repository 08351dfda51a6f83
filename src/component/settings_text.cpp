#include "component/settings_text.hpp"

#include <algorithm>

#include "base/failure.hpp"
#include "base/text.hpp"

namespace pinyard::settings {
namespace {

constexpr auto nowhere = std::string_view::npos;

void append_utf8(std::string& text, char32_t code) {
  constexpr char32_t first_bytes[] = {0x00, 0xc0, 0xe0, 0xf0};
  int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  text += static_cast<char>(first_bytes[more] | code >> 6 * more);
  while (more-- > 0) text += static_cast<char>(0x80 | (code >> 6 * more & 0x3f));
}

// Without a byte-order mark. Windows tools save UTF-16, and mark it so.
std::string as_utf8(std::string_view bytes) {
  const bool little_endian = bytes.starts_with("\xff\xfe");
  if (!little_endian && !bytes.starts_with("\xfe\xff")) {
    return std::string{bytes.substr(bytes.starts_with("\xef\xbb\xbf") ? 3 : 0)};
  }
  const auto unit_at = [&](std::size_t i) -> char32_t {
    return static_cast<unsigned char>(bytes[i + !little_endian]) |
           static_cast<unsigned char>(bytes[i + little_endian]) << 8;
  };
  std::string text;
  for (std::size_t i = 2; i + 1 < bytes.size(); i += 2) {
    char32_t code = unit_at(i);
    if ((code & 0xfc00) == 0xd800 && i + 3 < bytes.size()) {
      i += 2;
      code = 0x10000 + ((code & 0x3ff) << 10 | (unit_at(i) & 0x3ff));
    }
    append_utf8(text, code);
  }
  return text;
}

std::string_view take_line(std::string_view& text) {
  const std::size_t end = std::min(text.find_first_of("\r\n"), text.size());
  const std::string_view line = text.substr(0, end);
  text.remove_prefix(end);
  text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<std::size_t>(text.size(), 1));
  return line;
}

bool starts_comment(std::string_view text) {
  return text.starts_with('#') || text.starts_with(';') || text.starts_with("//");
}

bool starts_assignment(std::string_view text) {
  const std::size_t sign = text.find('=');
  const std::string key = canonical_word(text.substr(0, sign));
  return sign != nowhere && !key.empty() &&
         key.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789._") == nowhere;
}

// A comma belongs to the value ("cma,relay") unless another assignment, or nothing, follows it.
// A comment needs a space before it, so "/a#b" is a path.
std::size_t end_of_bare_value(std::string_view text) {
  for (std::size_t i = 0; i < text.size(); ++i) {
    const std::string_view next = text.substr(i + 1, 256);
    const bool blank = text[i] == ' ' || text[i] == '\t';
    if (blank && starts_comment(next) && !(next[0] == ';' && starts_assignment(next.substr(1)))) {
      return i;
    }
    if (text[i] != ',' && text[i] != ';') continue;
    if (starts_assignment(next) || trimmed(next).empty() || trimmed(next)[0] == '#') return i;
  }
  return text.size();
}

// Leaves `rest` at the next assignment, or empty.
Result<std::string_view> take_value(std::string_view& rest) {
  constexpr std::pair<std::string_view, std::string_view> quotes[] = {
      {"\"", "\""}, {"'", "'"}, {"\u201c", "\u201d"}, {"\u2018", "\u2019"}};
  const std::string_view start = trimmed(rest);
  const auto* quote = std::find_if(std::begin(quotes), std::end(quotes),
                                   [&](const auto& pair) { return start.starts_with(pair.first); });
  std::string_view value;
  if (quote == std::end(quotes)) {
    const std::size_t end = end_of_bare_value(rest);
    value = trimmed(rest.substr(0, end));
    rest = trimmed(rest.substr(end));
  } else {
    const std::size_t end = start.find(quote->second, quote->first.size());
    if (end == nowhere) return fail(Errc::invalid, "the quote in ", Quoted{start}, " never ends");
    value = start.substr(0, end).substr(quote->first.size());
    rest = trimmed(start.substr(end + quote->second.size()));
  }
  if (rest.starts_with(',') || (rest.starts_with(';') && starts_assignment(rest.substr(1)))) {
    rest = trimmed(rest.substr(1));
  }
  if (starts_comment(rest)) rest = {};
  return value;
}

class Parser {
 public:
  Result<void> read_line(std::string_view line, std::size_t number) {
    if (line.find('\0') != nowhere) return fail(Errc::invalid, "not text; save it as UTF-8");
    if (line.empty() || starts_comment(line)) return {};
    if (const std::size_t end = line.find(']'); line.starts_with('[') && end != nowhere) {
      section_ = trimmed(line.substr(1, end - 1));
      line = trimmed(line.substr(end + 1));
      if (starts_comment(line)) return {};
    }
    if (line.starts_with("export ")) line.remove_prefix(7);
    while (!line.empty()) PINYARD_TRY(read_assignment(line, number));
    return {};
  }

  std::vector<Assignment> finish() { return std::move(assignments_); }

 private:
  Result<void> read_assignment(std::string_view& rest, std::size_t number) {
    const std::size_t sign = rest.find_first_of("=:");
    const std::string_view key = unquoted(trimmed(rest.substr(0, sign)));
    if (sign == nowhere || key.empty()) {
      return fail(Errc::invalid, "expected `key = value`, not ", Quoted{rest});
    }
    rest.remove_prefix(sign + 1);
    const auto value = take_value(rest);
    PINYARD_TRY(value);
    const bool whole_key = section_.empty() || key.find('.') != nowhere;
    assignments_.push_back(
        {whole_key ? std::string{key} : concat(section_, ".", key), std::string{*value}, number});
    return {};
  }

  std::string_view section_;
  std::vector<Assignment> assignments_;
};

}  // namespace

Result<std::vector<Assignment>> parse_assignments(std::string_view text, std::string_view source) {
  if (text.size() > max_settings_size) {
    return fail(Errc::invalid, source, ": settings take at most ", Size{max_settings_size});
  }
  const std::string decoded = as_utf8(text);
  std::string_view rest = decoded;
  Parser parser;
  for (std::size_t number = 1; !rest.empty(); ++number) {
    const auto read = parser.read_line(trimmed(take_line(rest)), number);
    if (!read) return with_context(read.error(), source, ", line ", number);
  }
  return parser.finish();
}

}  // namespace pinyard::settings
