#include "base/text.hpp"

#include <algorithm>
#include <charconv>
#include <numeric>
#include <optional>

#include "base/arithmetic.hpp"
#include "base/failure.hpp"

namespace pinyard {
namespace {

constexpr std::string_view spaces[] = {" ", "\t", "\r", "\n", "\v", "\f", "\xc2\xa0"};

bool is_quote(char c) noexcept { return c == '"' || c == '\''; }

std::string_view take_digits(std::string_view& text) noexcept {
  const std::size_t count = std::min(text.find_first_not_of("0123456789"), text.size());
  return std::exchange(text, text.substr(count)).substr(0, count);
}

std::optional<std::uint64_t> bytes_in_unit(std::string_view unit) noexcept {
  if (unit.empty() || unit == "b" || unit == "byte" || unit == "bytes") return 1;
  const std::size_t power = std::string_view{"kmgtp"}.find(unit.front());
  const std::string_view rest = unit.substr(1);
  if (power == std::string_view::npos) return std::nullopt;
  if (!rest.empty() && rest != "b" && rest != "i" && rest != "ib") return std::nullopt;
  return KiB << 10 * power;
}

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j < row.size(); ++j) {
      const std::size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::string_view trimmed(std::string_view text) noexcept {
  for (std::size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view space : spaces) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return text;
}

std::string_view unquoted(std::string_view text) noexcept {
  if (text.size() < 2 || !is_quote(text.front()) || text.back() != text.front()) return text;
  return text.substr(1, text.size() - 2);
}

std::string canonical_word(std::string_view text) {
  std::string word{trimmed(text)};
  for (char& c : word) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
    if (c == '-' || c == ' ') c = '_';
  }
  return word;
}

std::vector<std::string_view> split_list(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> pieces;
  std::size_t start = 0;
  char last = '=';  // a quote opens a value only at its start; elsewhere it is an apostrophe
  for (std::size_t i = 0; i <= text.size(); ++i) {
    if (i == text.size() || separators.find(text[i]) != std::string_view::npos) {
      const std::string_view piece = trimmed(text.substr(start, i - start));
      if (!piece.empty()) pieces.push_back(piece);
      start = i + 1;
      last = '=';
    } else if (text[i] != ' ') {
      if (last == '=' && is_quote(text[i]))
        i = std::min(text.find(text[i], i + 1), text.size() - 1);
      last = text[i];
    }
  }
  return pieces;
}

Result<std::uint64_t> parse_size(std::string_view text) {
  std::string_view rest = trimmed(text);
  const std::string_view whole = take_digits(rest);
  std::string_view fraction;
  if (rest.starts_with('.')) {
    rest.remove_prefix(1);
    fraction = take_digits(rest);
  }
  const auto unit = bytes_in_unit(canonical_word(rest));
  if (!unit || (whole.empty() && fraction.empty()) || (*unit == 1 && !fraction.empty())) {
    return fail(Errc::invalid, Quoted{text}, " is not a size, such as 4096, 64K, 2 MiB or 1.5G");
  }
  std::uint64_t part = 0;
  for (auto digit = fraction.rbegin(); digit != fraction.rend(); ++digit) {
    part = (part + static_cast<std::uint64_t>(*digit - '0') * *unit) / 10;
  }
  std::uint64_t count = 0;
  const auto parsed = std::from_chars(whole.data(), whole.data() + whole.size(), count);
  const auto bytes = checked_multiply(count, *unit);
  if (parsed.ec == std::errc::result_out_of_range || !bytes) {
    return fail(Errc::invalid, "the size ", Quoted{text}, " does not fit in 64 bits");
  }
  return *bytes + part;
}

Result<std::int64_t> parse_integer(std::string_view text) {
  std::string_view digits = trimmed(text);
  if (digits.starts_with('+') && !digits.starts_with("+-")) digits.remove_prefix(1);
  std::int64_t value = 0;
  const char* end = digits.data() + digits.size();
  const auto parsed = std::from_chars(digits.data(), end, value);
  if (parsed.ec == std::errc{} && parsed.ptr == end) return value;
  return fail(Errc::invalid, Quoted{text}, " is not a whole number of at most 64 bits");
}

Result<bool> parse_flag(std::string_view text) {
  const std::string word = canonical_word(text);
  if (word == "true" || word == "yes" || word == "y" || word == "on" || word == "1") return true;
  if (word == "false" || word == "no" || word == "n" || word == "off" || word == "0") return false;
  return fail(Errc::invalid, Quoted{text}, " is neither true nor false (yes or no, on or off)");
}

Result<CoreSet> parse_cores(std::string_view text) {
  CoreSet cores;
  for (const std::string_view piece : split_list(text, ",")) {
    const std::size_t dash = piece.find('-');
    const auto first = parse_integer(piece.substr(0, dash)).value_or(-1);
    const auto last = parse_integer(piece.substr(dash + 1)).value_or(-1);  // npos + 1 is 0
    if (first < 0 || last < first || last >= std::ssize(cores)) {
      return fail(Errc::invalid, Quoted{piece}, " is neither a core nor a range such as 0-3");
    }
    for (auto core = first; core <= last; ++core) cores.set(core);
  }
  return cores;
}

std::string_view nearest_word(std::string_view word, std::span<const std::string_view> known) {
  const std::string_view start = word.substr(0, 64);  // bounds the work
  return *std::min_element(known.begin(), known.end(), [start](auto a, auto b) {
    return edit_distance(start, a) < edit_distance(start, b);
  });
}

std::string list_of(std::span<const std::string_view> words) {
  std::string list;
  for (std::size_t i = 0; i < words.size(); ++i) {
    if (i > 0) list += i + 1 == words.size() ? " or " : ", ";
    list += words[i];
  }
  return list;
}

}  // namespace pinyard
