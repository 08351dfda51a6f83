#include "watch/staleness.hpp"

#include <gtest/gtest.h>

namespace pinyard::test {
namespace {

using StalenessBeforeIoUring = testing::TestWithParam<Mode>;

TEST_P(StalenessBeforeIoUring, OnlyTheDocumentedHolesAreStale) {
  if (!io_uring_works()) GTEST_SKIP() << "io_uring is denied here";
  run_staleness_suite(GetParam(), make_uring_judge);
}

INSTANTIATE_TEST_SUITE_P(Watch, StalenessBeforeIoUring, testing::ValuesIn(all_modes),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace pinyard::test
