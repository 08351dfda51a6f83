// The `key = value` syntax of settings and of hints, as people type it.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include <pinyard/result.hpp>

namespace pinyard {

struct KeyValue {
  std::string_view key;
  std::optional<std::string_view> value;
  std::string_view comment;  // from its sign on; empty if quotes show that the value has ended
};

std::string_view take_line(std::string_view& text) noexcept;  // at any line end; trimmed
bool starts_comment(std::string_view text) noexcept;

// Takes one from the front of a line, with its separator. For settings there are no `hint_keys`:
// `:` may stand for `=`, a comma can be part of a value, and a comment may follow. Among hints a
// key may stand alone, a space before a known key separates too, and there are no comments.
Result<KeyValue> take_assignment(std::string_view& line,
                                 std::span<const std::string_view> hint_keys = {});

}  // namespace pinyard
