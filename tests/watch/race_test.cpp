#include "watch/race.hpp"

#include "base/sanitizers.hpp"
#include "watch/fixture.hpp"

namespace pinyard::test {
namespace {

constexpr std::uint64_t all_rounds = under_sanitizer ? 2'000 : 100'000;

void expect_clean_race(Mode mode, Allocator allocator, std::uint64_t rounds = all_rounds) {
  auto cache = snapshot_cache(enter(mode));
  const Tally tally = race(cache, allocator, rounds);
  EXPECT_EQ(tally.stale, 0U);
  // A cache that gave up caching would pass the line above. Only a thread that is kept off the
  // processor for very long makes the watcher give up on a lookup.
  EXPECT_GE(tally.hits, 2 * rounds * 99 / 100);
  EXPECT_EQ(tally.false_alarms, 0U);
}

TEST(TwoThreads, NeverHitStaleThroughLibc) {
  SKIP_WITHOUT_USERFAULTFD();
  expect_clean_race(Mode::automatic, mapping_via<Via::libc>);
}

TEST(TwoThreads, NeverHitStaleThroughMalloc) {
  SKIP_WITHOUT_USERFAULTFD();
  if (under_asan) GTEST_SKIP() << "AddressSanitizer's quarantine keeps freed blocks";
  expect_clean_race(Mode::automatic, large_mallocs);
}

TEST(TwoThreads, NeverHitStaleThroughRawInstructionsInStrictMode) {
  SKIP_WITHOUT_USERFAULTFD();
  if (under_tsan) GTEST_SKIP() << "ThreadSanitizer takes a raw remap for a race";
  expect_clean_race(Mode::strict, mapping_via<Via::instruction>, all_rounds / 5);
}

TEST(TwoThreads, NeverHitStaleThroughRawInstructions) {
  SKIP_WITHOUT_USERFAULTFD();
  SKIP_WITHOUT_HOOKS();
  expect_clean_race(Mode::automatic, mapping_via<Via::instruction>);
}

TEST(TwoThreads, NeverHitStaleWhenOnlyTheUnmapIsRaw) {
  SKIP_WITHOUT_USERFAULTFD();
  expect_clean_race(Mode::automatic, mapping_via<Via::libc, Via::instruction>, all_rounds / 5);
}

TEST(TwoThreads, NeverHitStaleWhenOnlyTheMapIsRaw) {
  SKIP_WITHOUT_USERFAULTFD();
  SKIP_WITHOUT_HOOKS();
  expect_clean_race(Mode::automatic, mapping_via<Via::instruction, Via::libc>, all_rounds / 5);
}

TEST(TwoThreads, NeverHitStaleWithHooksAlone) {
  SKIP_WITHOUT_HOOKS();
  expect_clean_race(Mode::hooks_alone, mapping_via<Via::libc>, all_rounds / 5);
}

TEST(TwoThreads, HitStaleWithWatchingOff) {
  auto cache = snapshot_cache(enter(Mode::watching_off));
  EXPECT_GT(race(cache, mapping_via<Via::libc>, 100).stale, 0U);
}

}  // namespace
}  // namespace pinyard::test
