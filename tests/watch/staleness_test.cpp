#include "watch/staleness.hpp"

#include <gtest/gtest.h>

namespace pinyard::test {
namespace {

using StalenessBeforeIoUring = testing::TestWithParam<Mode>;

TEST_P(StalenessBeforeIoUring, OnlyTheDocumentedHolesAreStale) {
  SKIP_WITHOUT_IO_URING();
  run_staleness_suite(GetParam(), make_uring_judge);
}

INSTANTIATE_TEST_SUITE_P(Watch, StalenessBeforeIoUring, testing::ValuesIn(all_modes),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace pinyard::test
