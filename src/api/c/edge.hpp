// Carrying handles, structs and errors across the C interface.
#pragma once

#include <algorithm>
#include <chrono>
#include <memory>
#include <type_traits>

#include <pinyard/pinyard.h>
#include <pinyard/buffer.hpp>

#include "base/failure.hpp"
#include "base/lifetime.hpp"
#include "plugin/c_values.hpp"

namespace pinyard::c {

// Makes it the thread's last error.
[[gnu::cold]] pinyard_status report(Error error) noexcept;

// Runs the body of an entry point. The C++ calls in it defer cancellation where they need to.
template <class Body>
pinyard_status run(Body&& body) noexcept {
  Result<void> outcome = catch_bad_alloc([&]() -> Result<void> { return body(); });
  return outcome ? PINYARD_OK : report(std::move(outcome).error());
}

// Brackets a call of the user's code, to tell whether that set the thread's error.
class CallbackOutcome {
 public:
  CallbackOutcome() noexcept;
  Result<void> of(pinyard_status status, const char* callback) const noexcept;

 private:
  std::uint32_t reports_before_;
};

inline Result<void> require(const void* pointer, const char* what) noexcept {
  if (pointer == nullptr) return fail(Errc::invalid, what, " must not be NULL");
  return {};
}

// Stores a Result's value where the caller asked.
template <class Out, class T>
Result<void> deliver(Out* out, Result<T> result) noexcept {
  PINYARD_TRY(result);
  if (out != nullptr) *out = *result;
  return {};
}

// ---- Handles. The C types are never defined, so no layout enters the binary interface.

template <class Handle>
struct Behind;  // ::Owner is the C++ owner that a Handle points to

template <class Handle>
using OwnerOf = typename Behind<std::remove_const_t<Handle>>::Owner;

template <class Owner>
[[gnu::cold]] Owner& empty_owner() noexcept {
  return immortal<Owner>();
}

// NULL acts as an empty owner, whose calls fail.
template <class Handle>
OwnerOf<Handle>& owner(Handle* handle) noexcept {
  if (handle == nullptr) [[unlikely]] {
    return empty_owner<OwnerOf<Handle>>();
  }
  return *reinterpret_cast<OwnerOf<Handle>*>(const_cast<std::remove_const_t<Handle>*>(handle));
}

// The handle is allocated first, so that a block that `make` receives cannot be lost.
template <class Handle, class Make>
pinyard_status create(Handle** out, Make&& make) noexcept {
  return run([&]() -> Result<void> {
    PINYARD_TRY(require(out, "the place for the new handle"));
    *out = nullptr;
    auto place = std::make_unique<OwnerOf<Handle>>();
    Result<OwnerOf<Handle>> made = make();
    PINYARD_TRY(made);
    *place = std::move(*made);
    *out = reinterpret_cast<Handle*>(place.release());
    return {};
  });
}

template <class Handle>
void destroy(Handle* handle) noexcept {
  delete reinterpret_cast<OwnerOf<Handle>*>(handle);
}

// ---- Structs that begin with their size

template <class Struct>
Result<void> require_size(const Struct& given) noexcept {
  if (given.struct_size == sizeof given) return {};
  return fail(Errc::invalid, "struct_size is ", given.struct_size,
              "; set it to the sizeof of the struct");
}

// NULL means all defaults.
template <class Struct>
Result<Struct> read_struct(const Struct* theirs) noexcept {
  if (theirs == nullptr) return Struct{};
  PINYARD_TRY(require_size(*theirs));
  return *theirs;
}

template <class Struct>
Result<void> write_struct(Struct* theirs, const Struct& ours) noexcept {
  PINYARD_TRY(require(theirs, "the struct to fill"));
  PINYARD_TRY(require_size(*theirs));
  *theirs = ours;
  theirs->struct_size = sizeof ours;
  return {};
}

inline Result<void> require_known(std::uint64_t bits, std::uint64_t known,
                                  const char* what) noexcept {
  if ((bits & ~known) == 0) return {};
  return fail(Errc::unsupported, "pinyard does not know the bits ", Hex{bits & ~known}, " in ",
              what);
}

// ---- Values

template <class Enum>
Result<Enum> enum_from(std::uint32_t value, Enum last, const char* what) noexcept {
  if (value <= static_cast<std::uint32_t>(last)) return static_cast<Enum>(value);
  return fail(Errc::invalid, value, " is no ", what);
}

Result<Buffer> buffer_from(const pinyard_buffer& buffer) noexcept;

inline Wire wire_from(const void* bytes, std::size_t size) noexcept {
  return {static_cast<const std::byte*>(bytes), bytes != nullptr ? size : 0};
}

inline const void* to_c(Wire wire, std::size_t* size) noexcept {
  if (size != nullptr) *size = wire.size();
  return wire.empty() ? nullptr : wire.data();
}

inline std::string_view text_from(const char* text) noexcept { return text != nullptr ? text : ""; }

inline std::chrono::nanoseconds wait_from(std::uint64_t wait) noexcept {
  return std::chrono::nanoseconds{std::min<std::uint64_t>(wait, INT64_MAX)};
}

// For static assertions: a C constant and its C++ enumerator are one number.
template <class Enum>
constexpr bool same(std::uint32_t constant, Enum enumerator) noexcept {
  return constant == static_cast<std::uint32_t>(enumerator);
}

}  // namespace pinyard::c
