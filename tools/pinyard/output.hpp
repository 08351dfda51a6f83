// Everything that the command prints passes through here.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

namespace pinyard::tool {

using Json = nlohmann::ordered_json;
using Row = std::vector<std::string>;

// Text that a terminal only shows: controls, direction marks and broken UTF-8 become escapes.
std::string escaped(std::string_view text);

std::string size_text(std::uint64_t bytes);
std::string bar(std::uint64_t part, std::uint64_t whole);

// These escape what they print.
void print_line(std::string_view line = {});
void print_wrapped(std::string_view lead, std::string_view text);  // continues below the text
void print_table(const std::vector<Row>& rows);
void complain(std::string_view message);

// Indented, or on one line for a stream of them. The output is ASCII.
void print_json(const Json& json, bool one_line = false);

// Throws if anything could not be written.
void flush_output();

}  // namespace pinyard::tool
