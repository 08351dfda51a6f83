#pragma once

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "support/child.hpp"

namespace pinyard::test {

using Json = nlohmann::json;
using testing::HasSubstr;
using testing::Not;

inline Finished command(std::vector<std::string> arguments,
                        const std::function<void()>& prepare = {}) {
  arguments.insert(arguments.begin(), COMMAND);
  return run_program(arguments, prepare);
}

inline std::function<void()> with_variable(const char* name, const char* value) {
  return [=] { ::setenv(name, value, 1); };
}

// The element of `array` whose `field` is `name`.
inline Json named(const Json& array, const std::string& name, const char* field = "name") {
  for (const Json& element : array) {
    if (element.at(field) == name) return element;
  }
  throw std::runtime_error{"no " + name + " in " + array.dump()};
}

}  // namespace pinyard::test
