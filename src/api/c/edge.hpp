// Carrying handles, structs and errors across the C interface.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstring>
#include <memory>
#include <type_traits>

#include <pinyard/pinyard.h>
#include <pinyard/buffer.hpp>

#include "base/failure.hpp"
#include "base/lifetime.hpp"
#include "component/c_values.hpp"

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

Result<void> copy_struct_in(void* ours, std::size_t our_size, std::size_t first_size,
                            const void* theirs) noexcept;
Result<void> copy_struct_out(void* theirs, const void* ours, std::size_t our_size,
                             std::size_t first_size) noexcept;

// The size of each in the first release. These never change.
template <class Struct>
inline constexpr std::size_t first_size = 0;
template <>
inline constexpr std::size_t first_size<pinyard_cache_options> = 48;
template <>
inline constexpr std::size_t first_size<pinyard_acquire_options> = 24;
template <>
inline constexpr std::size_t first_size<pinyard_cache_stats> = 64;
template <>
inline constexpr std::size_t first_size<pinyard_registrar> = 80;
template <>
inline constexpr std::size_t first_size<pinyard_pool_options> = 56;
template <>
inline constexpr std::size_t first_size<pinyard_pool_stats> = 40;
template <>
inline constexpr std::size_t first_size<pinyard_sender_options> = 24;
template <>
inline constexpr std::size_t first_size<pinyard_receiver_options> = 24;
template <>
inline constexpr std::size_t first_size<pinyard_message_options> = 40;
template <>
inline constexpr std::size_t first_size<pinyard_endpoint_options> = 32;
template <>
inline constexpr std::size_t first_size<pinyard_share_options> = 24;
template <>
inline constexpr std::size_t first_size<pinyard_map_options> = 24;

// Without padding, which an older caller would leave as garbage where a later field lies.
template <class Struct>
concept Sized = first_size<Struct>
!= 0 && first_size<Struct> <= sizeof(Struct) && std::has_unique_object_representations_v<Struct>;

// Fields that the caller's release lacks are zero, and so are all for NULL.
template <Sized Struct>
Result<Struct> read_struct(const Struct* theirs) noexcept {
  Struct ours{};
  PINYARD_TRY(copy_struct_in(&ours, sizeof ours, first_size<Struct>, theirs));
  return ours;
}

template <Sized Struct>
Result<void> write_struct(Struct* theirs, const Struct& ours) noexcept {
  return copy_struct_out(theirs, &ours, sizeof ours, first_size<Struct>);
}

// unsupported if `bits` has one beyond `known`: it comes from a later release, or is garbage.
Result<void> require_known(std::uint64_t bits, std::uint64_t known, const char* what) noexcept;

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
