#include "support/results.hpp"

#include <cstdlib>

#include "support/userfaultfd.hpp"

namespace pinyard {

std::ostream& operator<<(std::ostream& out, Errc code) { return out << to_string(code); }

std::ostream& operator<<(std::ostream& out, const Error& error) {
  return out << error.code() << ": " << error.message();
}

}  // namespace pinyard

namespace pinyard::test {
namespace {

// Many tests expect ordinary memory to be cached. On a machine without userfaultfd, such as an old
// kernel or qemu-user, they vouch for libc as a user would. This file is in every test program.
[[gnu::constructor]] void trust_libc_without_userfaultfd() {
  if (!userfaultfd_works()) setenv("PINYARD_WATCH_TRUST_LIBC", "true", 0);
}

}  // namespace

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
