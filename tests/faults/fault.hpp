// The one fault that a process suffers, and the calls that are exposed to it.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>

#include <pinyard/result.hpp>

namespace pinyard::test {

enum class Failing {
  system_call,
  allocation,
  allocations_from_then_on,  // until the Error is reported, so that cleaning up gets none either
};

// It counts the calls of all threads, the library's own included, while it is armed.
struct Fault {
  bool strikes(Failing asked) noexcept;

  Failing kind{};
  std::size_t ordinal = 0;  // from 1; 0 never strikes
  std::atomic<bool> armed{false};
  std::atomic<std::size_t> calls{0};
  std::atomic<bool> struck{false};

  // Where it struck, for the report.
  std::atomic<long> system_call{-1};
  std::array<void*, 8> allocating_calls{};
};

// Null unless this process is a trial.
extern constinit std::atomic<Fault*> current_fault;

void arm(bool armed) noexcept;

// Throws unless the fault explains the Error, and the Error tells of a shortage. Ends the fault.
void accept_error(const Error& error);

// Exposes a call to the fault. If it fails, it must work the second time.
template <class Call>
auto exposed(Call call) {
  arm(true);
  auto first = call();
  arm(false);
  if (first) return std::move(first).value();
  accept_error(first.error());
  return call().value();
}

// The last statement of a scenario, so that its objects end without any memory to be had.
void refuse_allocations() noexcept;

}  // namespace pinyard::test
