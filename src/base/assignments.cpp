#include "base/assignments.hpp"

#include <algorithm>

#include "base/failure.hpp"
#include "base/text.hpp"

namespace pinyard {
namespace {

constexpr auto nowhere = std::string_view::npos;
using QuotePair = std::pair<std::string_view, std::string_view>;
using Keys = std::span<const std::string_view>;

bool starts_assignment(std::string_view text) {
  const std::size_t sign = text.find('=');
  const std::string key = canonical_word(text.substr(0, sign));
  return sign != nowhere && !key.empty() &&
         key.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789._") == nowhere;
}

bool separates_settings(std::string_view text) {
  return text.starts_with(';') && starts_assignment(text.substr(1));
}

// "size=2 MiB shared" has two hints.
std::size_t end_of_hint(std::string_view text, Keys keys) {
  for (std::size_t i = text.find_first_not_of(" \t"); i < text.size(); ++i) {
    if (text[i] == ',' || text[i] == ';') return i;
    if (text[i] != ' ') continue;
    std::string word = canonical_word(text.substr(i + 1, 16));
    word = word.substr(0, word.find_first_of("=,;")) + '_';
    if (std::ranges::any_of(keys, [&](auto key) { return word.starts_with(concat(key, "_")); }))
      return i;
  }
  return text.size();
}

// A comma belongs to the value ("cma,relay") unless another assignment, or nothing, follows it.
// A comment needs a space before it, so "/a#b" is a path.
std::size_t end_of_setting(std::string_view text) {
  for (std::size_t i = 0; i < text.size(); ++i) {
    const std::string_view next = text.substr(i + 1, 256);
    const bool blank = text[i] == ' ' || text[i] == '\t';
    if (blank && starts_comment(next) && !separates_settings(next)) return i;
    if (text[i] != ',' && text[i] != ';') continue;
    if (starts_assignment(next) || trimmed(next).empty() || trimmed(next)[0] == '#') return i;
  }
  return text.size();
}

// Null if the text does not begin with a quote.
const QuotePair* opening_quote(std::string_view text) {
  static constexpr QuotePair quotes[] = {
      {"\"", "\""}, {"'", "'"}, {"\u201c", "\u201d"}, {"\u2018", "\u2019"}};
  for (const QuotePair& pair : quotes) {
    if (trimmed(text).starts_with(pair.first)) return &pair;
  }
  return nullptr;
}

Result<std::string_view> take_quoted(std::string_view& rest, const QuotePair& quote) {
  const std::string_view start = trimmed(rest);
  const std::size_t end = start.find(quote.second, quote.first.size());
  if (end == nowhere) return fail(Errc::invalid, "the quote in ", Quoted{start}, " never ends");
  rest = start.substr(end + quote.second.size());
  return start.substr(0, end).substr(quote.first.size());
}

// What follows the closing quote in `"a";b` and in `"a" ; "b"`.
bool resembles_a_list(std::string_view rest) {
  if (!trimmed(rest).starts_with(';')) return false;
  const std::string_view next = trimmed(rest).substr(1);
  return opening_quote(next) != nullptr || (rest.starts_with(';') && !next.starts_with(' '));
}

}  // namespace

std::string_view take_line(std::string_view& text) noexcept {
  const std::size_t end = std::min(text.find_first_of("\r\n"), text.size());
  const std::string_view line = text.substr(0, end);
  text.remove_prefix(end);
  text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<std::size_t>(text.size(), 1));
  return trimmed(line);
}

bool starts_comment(std::string_view text) noexcept {
  return text.starts_with('#') || text.starts_with(';') || text.starts_with("//");
}

Result<KeyValue> take_assignment(std::string_view& line, Keys hint_keys) {
  const bool hint = !hint_keys.empty();
  const std::size_t sign = line.find_first_of(hint ? "=" : "=:");
  KeyValue taken{unquoted(trimmed(line.substr(0, sign)))};
  const std::string word = canonical_word(taken.key);
  bool may_go_on = true;
  const std::size_t alone =
      hint && std::ranges::count(hint_keys, word) == 0 ? end_of_hint(line, hint_keys) : line.size();
  if (hint && alone < sign) {
    taken.key = trimmed(std::exchange(line, line.substr(alone)).substr(0, alone));
  } else if (sign == nowhere || taken.key.empty()) {
    return fail(Errc::invalid, "expected `key = value`, not ", Quoted{line});
  } else if (const QuotePair* quote = opening_quote(line = line.substr(sign + 1))) {
    const auto value = take_quoted(line, *quote);
    PINYARD_TRY(value);
    taken.value = *value;
    may_go_on = resembles_a_list(line);
  } else {
    // A path keeps its spaces.
    const std::size_t size =
        hint ? end_of_hint(line, word == "path" ? Keys{} : hint_keys) : end_of_setting(line);
    taken.value = trimmed(line.substr(0, size));
    line.remove_prefix(size);
  }
  line = trimmed(line);
  if (hint) {
    line.remove_prefix(std::min(line.find_first_not_of(",; \t"), line.size()));
    return taken;
  }
  if (line.starts_with(',') || separates_settings(line)) line = trimmed(line.substr(1));
  if (starts_comment(line)) {
    if (may_go_on) taken.comment = line;
    line = {};
  }
  return taken;
}

}  // namespace pinyard
