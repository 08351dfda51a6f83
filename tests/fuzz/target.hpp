// A target feeds one kind of input to the library, and stops the program if a promise breaks.
// Whatever the input says, it reaches only sockets, files and processes of its own.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/failure.hpp"
#include "fuzz/input.hpp"

#define REQUIRE(...) \
  ((__VA_ARGS__) ? void() : ::pinyard::die(__FILE__, ":", __LINE__, ": not so: " #__VA_ARGS__))

namespace pinyard::fuzz {

class Target {
 public:
  virtual ~Target() = default;
  virtual void run(Input& input) = 0;
  virtual std::size_t longest_input() const { return 512; }
  virtual std::vector<std::string> dictionary() const { return {}; }
};

std::unique_ptr<Target> address_target();
std::unique_ptr<Target> descriptor_target();
std::unique_ptr<Target> handle_target();
std::unique_ptr<Target> hints_target();
std::unique_ptr<Target> leases_target();
std::unique_ptr<Target> list_target();
std::unique_ptr<Target> message_target();
std::unique_ptr<Target> pool_file_target();
std::unique_ptr<Target> settings_target();
std::unique_ptr<Target> ticket_target();
std::unique_ptr<Target> trailer_target();

template <class T>
bool failed_as(const Result<T>& result, Errc code) {
  return !result && result.error().code() == code;
}

}  // namespace pinyard::fuzz
