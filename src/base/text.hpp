// Reading what people type.
#pragma once

#include <bitset>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <pinyard/result.hpp>

namespace pinyard {

// Without white space, no-break spaces included, at either end.
std::string_view trimmed(std::string_view text) noexcept;

// Without one pair of single or double quotes around it.
std::string_view unquoted(std::string_view text) noexcept;

// Lower case, with hyphens and spaces as underscores: "Page-Size" is "page_size".
std::string canonical_word(std::string_view text);

// The trimmed, non-empty pieces between separators. A value in quotes may contain separators.
std::vector<std::string_view> split_list(std::string_view text, std::string_view separators);

// "4096", "2M", "2MB", "2 MiB", "1.5G", in any letter case. Every unit is a power of 1,024.
Result<std::uint64_t> parse_size(std::string_view text);

Result<std::int64_t> parse_integer(std::string_view text);

// true, yes, on, 1 and their opposites.
Result<bool> parse_flag(std::string_view text);

using CoreSet = std::bitset<8192>;  // the kernel's limit, and the layout of its masks

// "0-3,8", as taskset -c takes it. Empty text gives the empty set.
Result<CoreSet> parse_cores(std::string_view text);

// The known word that the fewest edits reach. There must be at least one.
std::string_view nearest_word(std::string_view word, std::span<const std::string_view> known);

// "a, b or c"
std::string list_of(std::span<const std::string_view> words);

}  // namespace pinyard
