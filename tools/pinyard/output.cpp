#include "output.hpp"

#include <algorithm>
#include <cerrno>
#include <cstdio>

#include "base/failure.hpp"
#include "base/text.hpp"
#include "base/utf8.hpp"

namespace pinyard::tool {
namespace {

constexpr std::size_t line_width = 100;
constexpr std::size_t bar_width = 20;

bool steers_terminal(char32_t code) {
  return code < 0x20 || (code >= 0x7f && code < 0xa0) || code == 0x61c || code == 0x200e ||
         code == 0x200f || (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
}

std::size_t shown_width(std::string_view text) {
  const std::string shown = escaped(text);
  return std::count_if(shown.begin(), shown.end(), [](char byte) { return (byte & 0xc0) != 0x80; });
}

// What stands in backquotes counts as one word, so that it can be copied.
std::vector<std::string> unbroken_words(std::string_view text) {
  std::vector<std::string> words(1);
  bool in_command = false;
  for (const char c : trimmed(text)) {
    if (c == '`') in_command = !in_command;
    if (c == ' ' && !in_command) {
      words.emplace_back();
    } else {
      words.back() += c;
    }
  }
  return words;
}

}  // namespace

std::string escaped(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const std::string_view rest = text;
    const auto code = take_utf8(text);
    const std::string_view bytes = rest.substr(0, rest.size() - text.size());
    if (code && !steers_terminal(*code)) {
      shown += bytes;
      continue;
    }
    for (const unsigned char byte : bytes) shown += fmt::format("\\x{:02x}", byte);
  }
  return shown;
}

std::string size_text(std::uint64_t bytes) { return concat(Size{bytes}); }

std::string bar(std::uint64_t part, std::uint64_t whole) {
  const double share =
      whole == 0 ? 0 : std::min(1.0, static_cast<double>(part) / static_cast<double>(whole));
  const auto filled = std::max<std::size_t>(static_cast<std::size_t>(share * bar_width), part != 0);
  return fmt::format("[{:.<{}}] {:3.0f}%", std::string(filled, '#'), bar_width, 100 * share);
}

void print_line(std::string_view line) { std::puts(escaped(line).c_str()); }

void print_wrapped(std::string_view lead, std::string_view text) {
  std::string line{lead};
  for (const std::string& word : unbroken_words(text)) {
    const bool started = line.size() > lead.size();
    if (started && line.size() + word.size() >= line_width) {
      print_line(std::exchange(line, std::string(lead.size(), ' ')));
    } else if (started) {
      line += ' ';
    }
    line += word;
  }
  print_line(line);
}

void print_table(const std::vector<Row>& rows) {
  std::vector<std::size_t> widths;
  for (const Row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i)
      widths[i] = std::max(widths[i], shown_width(row[i]));
  }
  for (const Row& row : rows) {
    std::string line = "  ";
    for (std::size_t i = 0; i < row.size(); ++i) {
      line += row[i] + std::string(widths[i] + 2 - shown_width(row[i]), ' ');
    }
    print_line(line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

void complain(std::string_view message) {
  std::fflush(stdout);
  std::fprintf(stderr, "pinyard: %s\n", escaped(message).c_str());
}

void print_json(const Json& json, bool one_line) {
  std::puts(json.dump(one_line ? -1 : 2, ' ', true, Json::error_handler_t::replace).c_str());
}

void flush_output() {
  if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return;
  throw BadResultAccess{system_failure(errno, "cannot write the output")};
}

}  // namespace pinyard::tool
