#include <memory>

#include "base/failure.hpp"
#include "support/results.hpp"

namespace pinyard {
namespace {

TEST(Error, KeepsItsMessageWhenTheOriginalGoes) {
  auto original = std::make_unique<Error>(Errc::busy, std::string(300, 'x'), 16);
  const Error kept = *original;
  original.reset();
  EXPECT_EQ(kept.code(), Errc::busy);
  EXPECT_EQ(kept.native(), 16);
  EXPECT_EQ(kept.message(), std::string(300, 'x'));
}

TEST(Error, OfTheSystemCarriesErrnoAndItsMeaning) {
  const Error error = system_failure(EACCES, "cannot open ", Quoted{"a\nb"});
  EXPECT_EQ(error.code(), Errc::denied);
  EXPECT_EQ(error.native(), EACCES);
  EXPECT_EQ(error.message(), "cannot open \"a\\x0ab\": Permission denied");
}

TEST(Result, DestroysItsValueOnce) {
  const auto counted = std::make_shared<int>();
  {
    Result<std::shared_ptr<int>> first = counted;
    Result<std::shared_ptr<int>> second = first;
    EXPECT_EQ(counted.use_count(), 3);
    first = Error{Errc::gone, "no more"};
    EXPECT_EQ(counted.use_count(), 2);
    EXPECT_FAILS(first, Errc::gone, "no more");
    first = std::move(second);
    EXPECT_EQ(*first, counted);
  }
  EXPECT_EQ(counted.use_count(), 1);
}

TEST(Result, ValueThrowsTheError) {
  Result<std::unique_ptr<int>> failed = Error{Errc::stale, "too late"};
  try {
    failed.value();
    FAIL();
  } catch (const BadResultAccess& thrown) {
    EXPECT_STREQ(thrown.what(), "too late");
    EXPECT_EQ(thrown.error().code(), Errc::stale);
  }
  EXPECT_THROW(Result<void>(Error(Errc::system, "no")).value(), BadResultAccess);
  EXPECT_EQ(Result<int>(Error(Errc::system, "no")).value_or(7), 7);
}

TEST(Result, AFailedAllocationBecomesAnError) {
  EXPECT_FAILS(guarded([]() -> Result<int> { throw std::bad_alloc{}; }), Errc::exhausted, "memory");
}

TEST(Message, PrintsFiguresForPeople) {
  EXPECT_EQ(concat(Size{1}, ", ", Size{4096}, ", ", Size{3 << 29}, ", ", Size{UINT64_MAX}),
            "1 byte, 4 KiB, 1.5 GiB, 16.0 EiB");
  EXPECT_EQ(concat(INT64_MIN, " ", Hex{255}), "-9223372036854775808 0xff");
  EXPECT_EQ(fail(Errc::invalid, std::string(5000, 'x'), 1).message().size(), 1023U);
}

}  // namespace
}  // namespace pinyard
