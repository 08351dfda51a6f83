#include "settings/file_text.hpp"

#include <iconv.h>

#include "base/assignments.hpp"
#include "base/failure.hpp"
#include "base/text.hpp"
#include "os/library.hpp"

namespace pinyard::settings {
namespace {

// Without a byte-order mark. Windows tools save UTF-16, and mark it so.
Result<std::string> as_utf8(std::string_view bytes) {
  if (!bytes.starts_with("\xff\xfe") && !bytes.starts_with("\xfe\xff")) {
    return std::string{bytes.substr(bytes.starts_with("\xef\xbb\xbf") ? 3 : 0)};
  }
  std::string text(2 * bytes.size(), '\0');
  char* from = const_cast<char*>(bytes.data());
  char* to = text.data();
  std::size_t left = bytes.size() / 2 * 2;
  std::size_t room = text.size();
  const os::ForeignCall call;
  iconv_t converter = ::iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<std::intptr_t>(converter) != -1) {
    ::iconv(converter, &from, &left, &to, &room);
    ::iconv_close(converter);
  }
  if (left != 0) return fail(Errc::invalid, "cannot decode it as UTF-16; save it as UTF-8");
  return text.substr(0, text.size() - room);
}

// As in "cma ; relay", "//server/share" and "/opt/site #2". A "#" before a space is beyond doubt.
bool is_doubtful(std::string_view comment) {
  const std::size_t text = comment.find_first_not_of("#; \t");
  if (text == std::string_view::npos) return false;
  const std::string_view signs = comment.substr(0, text);
  return signs.find("# ") == std::string_view::npos && signs.find("#\t") == std::string_view::npos;
}

Result<void> read_line(std::string_view line, std::size_t number, std::string_view& section,
                       std::vector<Assignment>& into) {
  constexpr auto nowhere = std::string_view::npos;
  if (line.find('\0') != nowhere) return fail(Errc::invalid, "not text; save it as UTF-8");
  if (const std::size_t end = line.find(']'); line.starts_with('[') && end != nowhere) {
    section = trimmed(line.substr(1, end - 1));
    line = trimmed(line.substr(end + 1));
  }
  if (line.starts_with("export ")) line.remove_prefix(7);
  while (!line.empty() && !starts_comment(line)) {
    const auto taken = take_assignment(line);
    PINYARD_TRY(taken);
    const bool whole_key = section.empty() || taken->key.find('.') != nowhere;
    into.push_back({whole_key ? concat(taken->key) : concat(section, ".", taken->key),
                    std::string{taken->value.value_or("")}, number,
                    concat(is_doubtful(taken->comment) ? taken->comment : "")});
  }
  return {};
}

}  // namespace

Result<std::vector<Assignment>> parse_assignments(std::string_view text, std::string_view source) {
  if (text.size() > max_settings_size) {
    return fail(Errc::invalid, source, ": settings take at most ", Size{max_settings_size});
  }
  const auto decoded = as_utf8(text);
  if (!decoded) return with_context(decoded.error(), source);
  std::vector<Assignment> assignments;
  std::string_view rest = *decoded;
  std::string_view section;
  for (std::size_t number = 1; !rest.empty(); ++number) {
    const auto read = read_line(take_line(rest), number, section, assignments);
    if (!read) return with_context(read.error(), source, ", line ", number);
  }
  return assignments;
}

}  // namespace pinyard::settings
