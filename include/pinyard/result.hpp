// How every pinyard call reports failure.
#pragma once

#include <concepts>
#include <cstdint>
#include <exception>
#include <memory>
#include <string_view>
#include <type_traits>
#include <utility>

#include <pinyard/detail/export.hpp>

namespace pinyard {

enum class Errc {
  invalid = 1,  // an argument makes no sense
  exhausted,    // memory, a pool or a limit ran out
  unsupported,  // this machine or this kind of memory cannot do it
  denied,       // a permission or an access right is missing
  busy,         // somebody else still uses it
  stale,        // a handle or ticket is no longer current
  gone,         // the other side has closed or died
  corrupt,      // stored or received bytes failed their check
  forked,       // the object was inherited through fork()
  timed_out,
  system,       // another failure of the kernel or a driver; see Error::native()
  interrupted,  // interrupt() ended a wait
};

// The enumerator's name, such as "exhausted".
PINYARD_EXPORT std::string_view to_string(Errc code) noexcept;

class PINYARD_EXPORT Error {
 public:
  // Copies the message. Never throws: without memory it keeps the code's name instead.
  Error(Errc code, std::string_view message, int native = 0) noexcept;

  // Borrows a string literal, and so allocates nothing.
  static Error literal(Errc code, const char* message, int native = 0) noexcept {
    return Error{code, native, message};
  }

  Error(const Error& other) noexcept;
  Error(Error&& other) noexcept
      : text_{std::exchange(other.text_, "")},
        native_{other.native_},
        code_{other.code_},
        owned_{std::exchange(other.owned_, false)} {}
  Error& operator=(Error other) noexcept {
    std::swap(text_, other.text_);
    std::swap(owned_, other.owned_);
    native_ = other.native_;
    code_ = other.code_;
    return *this;
  }
  ~Error() {
    if (owned_) free_text(text_);
  }

  Errc code() const noexcept { return static_cast<Errc>(code_); }
  // errno or the driver's code; 0 if there is none.
  int native() const noexcept { return native_; }
  // The cause, with its figures, and the cure where there is one. A null byte follows it.
  std::string_view message() const noexcept { return text_; }

 private:
  Error(Errc code, int native, const char* text) noexcept
      : text_{text}, native_{native}, code_{static_cast<std::uint8_t>(code)} {}
  static void free_text(const char* text) noexcept;

  const char* text_;
  int native_;
  std::uint8_t code_;
  bool owned_ = false;
};

// What Result::value() throws.
class PINYARD_EXPORT BadResultAccess : public std::exception {
 public:
  explicit BadResultAccess(Error error) noexcept : error_{std::move(error)} {}
  const Error& error() const noexcept { return error_; }
  const char* what() const noexcept override;

 private:
  Error error_;
};

namespace detail {
// Out of line, so that these headers compile with -fno-exceptions.
[[noreturn, gnu::cold]] PINYARD_EXPORT void throw_bad_result(const Error& error);

template <class U, class T, class Self>
concept ValueFor = !std::same_as<std::remove_cvref_t<U>, Self> &&
                   !std::same_as<std::remove_cvref_t<U>, Error> && std::convertible_to<U, T>;
}  // namespace detail

// A value or an Error, with std::expected's interface. Only value() checks which it holds.
template <class T>
class [[nodiscard]] Result {
 public:
  using value_type = T;
  using error_type = Error;

  template <detail::ValueFor<T, Result> U = T>
  // NOLINTNEXTLINE(bugprone-forwarding-reference-overload): the concept rules out a Result
  Result(U&& value) : value_(std::forward<U>(value)), ok_{true} {}
  Result(Error error) noexcept : error_{std::move(error)}, ok_{false} {}

  Result(const Result& other) requires std::copy_constructible<T> { construct_from(other); }
  Result(Result&& other) noexcept { construct_from(std::move(other)); }
  Result& operator=(Result other) noexcept {
    destroy();
    construct_from(std::move(other));
    return *this;
  }
  ~Result() { destroy(); }

  bool has_value() const noexcept { return ok_; }
  explicit operator bool() const noexcept { return ok_; }

  T& operator*() & noexcept { return value_; }
  const T& operator*() const& noexcept { return value_; }
  T&& operator*() && noexcept { return std::move(value_); }
  T* operator->() noexcept { return std::addressof(value_); }
  const T* operator->() const noexcept { return std::addressof(value_); }

  T& value() & { return require_value(), value_; }
  const T& value() const& { return require_value(), value_; }
  T value() && { return require_value(), std::move(value_); }

  template <class U>
  T value_or(U&& fallback) const& {
    return ok_ ? value_ : static_cast<T>(std::forward<U>(fallback));
  }
  template <class U>
  T value_or(U&& fallback) && {
    return ok_ ? std::move(value_) : static_cast<T>(std::forward<U>(fallback));
  }

  const Error& error() const& noexcept { return error_; }
  Error error() && noexcept { return std::move(error_); }

 private:
  template <class Other>
  void construct_from(Other&& other) {
    ok_ = other.ok_;
    if (ok_) {
      std::construct_at(std::addressof(value_), std::forward<Other>(other).value_);
    } else {
      std::construct_at(&error_, std::forward<Other>(other).error_);
    }
  }
  void destroy() noexcept {
    if (ok_) [[likely]] {
      value_.~T();
    } else {
      error_.~Error();
    }
  }
  void require_value() const {
    if (!ok_) detail::throw_bad_result(error_);
  }

  union {
    T value_;
    Error error_;
  };
  bool ok_;
};

template <>
class [[nodiscard]] Result<void> {
 public:
  using value_type = void;
  using error_type = Error;

  Result() noexcept : error_{Error::literal(Errc{}, "")} {}
  Result(Error error) noexcept : error_{std::move(error)}, ok_{false} {}

  bool has_value() const noexcept { return ok_; }
  explicit operator bool() const noexcept { return ok_; }
  void operator*() const noexcept {}
  void value() const {
    if (!ok_) detail::throw_bad_result(error_);
  }
  const Error& error() const& noexcept { return error_; }
  Error error() && noexcept { return std::move(error_); }

 private:
  Error error_;
  bool ok_ = true;
};

}  // namespace pinyard
