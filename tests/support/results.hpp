// Assertions on Results.
#pragma once

#include <gtest/gtest.h>

#include <ostream>
#include <string_view>
#include <utility>

#include <pinyard/result.hpp>

#define ASSERT_OK(...) ASSERT_TRUE(::pinyard::test::succeeded(__VA_ARGS__))
#define EXPECT_OK(...) EXPECT_TRUE(::pinyard::test::succeeded(__VA_ARGS__))
// EXPECT_FAILS(result, Errc::invalid) or EXPECT_FAILS(result, Errc::invalid, "part of the message")
#define ASSERT_FAILS(...) ASSERT_TRUE(::pinyard::test::failed_with(__VA_ARGS__))
#define EXPECT_FAILS(...) EXPECT_TRUE(::pinyard::test::failed_with(__VA_ARGS__))

namespace pinyard {
std::ostream& operator<<(std::ostream& out, Errc code);
std::ostream& operator<<(std::ostream& out, const Error& error);
}  // namespace pinyard

namespace pinyard::test {

testing::AssertionResult is_no_error(const Error* error);
testing::AssertionResult is_error(const Error* error, Errc code, std::string_view words);

template <class T>
testing::AssertionResult succeeded(const Result<T>& result) {
  return is_no_error(result ? nullptr : &result.error());
}

template <class T>
testing::AssertionResult failed_with(const Result<T>& result, Errc code,
                                     std::string_view words = {}) {
  return is_error(result ? nullptr : &result.error(), code, words);
}

// The value; an Error ends the test with its message.
template <class T>
T must(Result<T> result) {
  return std::move(result).value();
}

}  // namespace pinyard::test
