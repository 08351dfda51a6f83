// A settings file, as people save it: encodings, lines and sections.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include <pinyard/result.hpp>

namespace pinyard::settings {

inline constexpr std::size_t max_settings_size = 65536;

struct Assignment {
  std::string key;  // with its [section], if any
  std::string value;
  std::size_t line = 0;
  std::string doubtful_comment;  // it follows the value, and could be more of a list or a path
};

// A line holds any number of assignments, apart by commas or semicolons. A message begins with
// "SOURCE, line N".
Result<std::vector<Assignment>> parse_assignments(std::string_view text, std::string_view source);

}  // namespace pinyard::settings
