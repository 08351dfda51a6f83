#include "faults/fault.hpp"

#include <execinfo.h>

#include <stdexcept>

#include "base/format.hpp"

namespace pinyard::test {

constinit std::atomic<Fault*> current_fault{nullptr};

bool Fault::strikes(Failing asked) noexcept {
  if (!armed || (asked == Failing::system_call) != (kind == Failing::system_call)) return false;
  const std::size_t call = ++calls;
  const bool is_live = kind == Failing::allocations_from_then_on;
  if (ordinal == 0 || call < ordinal || (call > ordinal && !is_live)) return false;
  if (!struck.exchange(true) && kind != Failing::system_call) {
    ::backtrace(allocating_calls.data(), static_cast<int>(allocating_calls.size()));
  }
  return true;
}

void arm(bool armed) noexcept {
  if (Fault* fault = current_fault) fault->armed = armed;
}

void accept_error(const Error& error) {
  const Fault* fault = current_fault.exchange(nullptr);
  const auto refuse = [&](const char* why) {
    throw std::runtime_error{concat(why, ": ", to_string(error.code()), ": ", error.message())};
  };
  if (fault == nullptr || !fault->struck) refuse("an Error without a fault");
  const bool fits = error.code() == Errc::exhausted || error.code() == Errc::system;
  if (!fits || error.message().empty()) refuse("a misleading Error");
}

void refuse_allocations() noexcept {
  static Fault famine{
      .kind = Failing::allocations_from_then_on, .ordinal = 1, .armed = true, .struck = true};
  current_fault = &famine;
}

}  // namespace pinyard::test
