// On Debian's kernel, with Soft-RoCE and huge pages. The cases share a boot, so each runs in a
// child.
#include <gtest/gtest.h>

#include "os/kernel_version.hpp"
#include "watch/events/pin_trial.hpp"
#include "watch/fixture.hpp"
#include "watch/neighbour.hpp"
#include "watch/race.hpp"

namespace pinyard::test {
namespace {

// The host runs the other modes before this judge.
TEST(Guest, StalenessBeforeIoUring) {
  SKIP_WITHOUT_IO_URING();
  for (const Mode mode : {Mode::ordinary_user, Mode::watching_off}) {
    run_staleness_suite(mode, make_uring_judge);
  }
}

TEST(Guest, StalenessBeforeVerbs) {
  for (const Mode mode : all_modes) run_staleness_suite(mode, make_verbs_judge);
}

TEST(Guest, AnOrdinaryUserGetsTheBestLevel) {
  EXPECT_TRUE(in_child([] {
    enter(Mode::ordinary_user);
    EXPECT_EQ(level(), userfaultfd_works() ? watch::Level::full : watch::Level::hooks_only);
  }));
}

TEST(Guest, AKernelThatCannotMakeStrictSafeDoesNotOfferIt) {
  if (userfaultfd_works()) GTEST_SKIP() << "this kernel can";
  EXPECT_TRUE(in_child([] {
    auto strict = snapshot_cache(Watch::strict);
    const Plot plot{pages(1)};
    EXPECT_FALSE(caches_afresh(strict, plot.bytes().data()));
    EXPECT_EQ(strict.stats().unwatched, 1U);
    EXPECT_FAILS(must(watch::start_watcher()).userfaultfd, Errc::unsupported, "Linux 5.19");
  }));
}

TEST(Guest, TheTrialTellsWhetherMprotectMovesPinnedPages) {
  EXPECT_EQ(watch::try_mprotect_on_a_pinned_page(), os::kernel_is_at_least("5.19"));
}

TEST(Guest, WholeHugePagesAreCachedInEveryMode) {
  for (const Mode mode : {Mode::automatic, Mode::strict, Mode::hooks_alone}) {
    EXPECT_TRUE(in_child([&] {
      auto cache = snapshot_cache(enter(mode));
      const Bytes huge = map(Via::libc, 4 * MiB, nullptr, MAP_HUGETLB);
      ASSERT_OK(cache.acquire(huge, Access::all));
      EXPECT_EQ(bool{cache.find(huge, Access::all)}, mode != Mode::strict || userfaultfd_works());
    })) << mode;
  }
}

TEST(Guest, TwoThreadsNeverHitStale) {
  const auto expect_clean = [](Mode mode, Allocator allocator) {
    EXPECT_TRUE(in_child([&] {
      auto cache = snapshot_cache(enter(mode));
      const Tally tally = race(cache, allocator, 100);
      EXPECT_EQ(tally.stale, 0U);
      EXPECT_GT(tally.hits, 190U);
    }));
  };
  expect_clean(Mode::automatic, mapping_via<Via::libc>);
  if (!userfaultfd_works()) return;
  expect_clean(Mode::automatic, mapping_via<Via::instruction>);
  expect_clean(Mode::strict, mapping_via<Via::instruction>);
}

TEST(Guest, LibfabricsCacheKeepsWorking) {
  if (*FABRIC_MODULE == '\0') GTEST_SKIP() << "libfabric was not found at build time";
  for (const Order order : {Order::pinyard_first, Order::neighbour_first}) {
    EXPECT_TRUE(in_child([&] { expect_coexistence(FABRIC_MODULE, order); }));
  }
}

}  // namespace
}  // namespace pinyard::test
