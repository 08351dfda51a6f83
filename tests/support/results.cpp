#include "support/results.hpp"

namespace pinyard {

std::ostream& operator<<(std::ostream& out, Errc code) { return out << to_string(code); }

std::ostream& operator<<(std::ostream& out, const Error& error) {
  return out << error.code() << ": " << error.message();
}

}  // namespace pinyard

namespace pinyard::test {

testing::AssertionResult is_no_error(const Error* error) {
  if (error == nullptr) return testing::AssertionSuccess();
  return testing::AssertionFailure() << *error;
}

testing::AssertionResult is_error(const Error* error, Errc code, std::string_view words) {
  if (error == nullptr) return testing::AssertionFailure() << "it succeeded";
  if (error->code() == code && error->message().find(words) != std::string_view::npos) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure()
         << "wanted " << code << " with \"" << words << "\", got " << *error;
}

}  // namespace pinyard::test
