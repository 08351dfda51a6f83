// Where settings come from: configure(), then the environment, then the file.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "settings/setting.hpp"

namespace pinyard::settings {

// What reading the environment and the file met with, beyond bad values.
struct Reading {
  std::string file;  // empty if there was none
  std::vector<std::string> errors;
  std::vector<std::string> warnings;
};

// These may throw std::bad_alloc.
std::vector<Setting*> all();
Reading read_sources();                     // gives each setting its first value, unless it has one
const Reading& reading();                   // calls that once
std::vector<std::string> errors();          // of the reading, and bad values that still stand
Result<void> apply(std::string_view text);  // all of it, or none

}  // namespace pinyard::settings
