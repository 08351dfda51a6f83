// Making and passing on Errors; stopping when one of our own invariants breaks.
#pragma once

#include <new>
#include <utility>

#include <pinyard/result.hpp>

#include "base/cancellation.hpp"
#include "base/format.hpp"

// Returns the Error of a failed Result to the caller. Given a named Result, it leaves the value.
#define PINYARD_TRY(...)                                       \
  do {                                                         \
    if (auto&& tried_ = (__VA_ARGS__); !tried_) [[unlikely]] { \
      return std::move(tried_).error();                        \
    }                                                          \
  } while (false)

// For our own invariants only, in every build. Bad input, peers and the system get Errors.
#define PINYARD_ASSERT(condition) \
  (__builtin_expect(!!(condition), 1) ? void() : ::pinyard::die("broken invariant: " #condition))

namespace pinyard {

[[gnu::cold]] Error make_error(Errc code, int native, std::initializer_list<Part> parts) noexcept;
[[gnu::cold]] Error make_system_error(int number, std::initializer_list<Part> parts) noexcept;
[[noreturn, gnu::cold]] void stop_program(std::initializer_list<Part> parts) noexcept;

template <class... Parts>
Error fail(Errc code, const Parts&... parts) noexcept {
  return make_error(code, 0, {Part{parts}...});
}

// As fail(), carrying an errno or a driver's code.
template <class... Parts>
Error fail_native(Errc code, int native, const Parts&... parts) noexcept {
  return make_error(code, native, {Part{parts}...});
}

// "PARTS: what errno means", under the Errc that fits it.
template <class... Parts>
Error system_failure(int number, const Parts&... parts) noexcept {
  return make_system_error(number, {Part{parts}...});
}

// "PARTS: the cause's message", under the cause's codes.
template <class... Parts>
Error with_context(const Error& cause, const Parts&... parts) noexcept {
  return make_error(cause.code(), cause.native(), {Part{parts}..., ": ", cause.message()});
}

template <class... Parts>
[[noreturn]] void die(const Parts&... parts) noexcept {
  stop_program({Part{parts}...});
}

Errc errc_of(int errno_value) noexcept;
const char* errno_text(int errno_value) noexcept;

// Runs a body that returns a Result, and turns a failed allocation into an Error. For fast paths,
// which defer cancellation only where they need to.
template <class Body>
auto catch_bad_alloc(Body&& body) -> decltype(body()) {
  try {
    return body();
  } catch (const std::bad_alloc&) {
    return Error::literal(Errc::exhausted, "out of memory for pinyard's own bookkeeping");
  }
}

// Lets neither a failed allocation nor a cancellation unwind out of the body.
template <class Body>
auto guarded(Body&& body) -> decltype(body()) {
  const CancelDeferred deferred;
  return catch_bad_alloc(body);
}

}  // namespace pinyard
