// The mlock registrar, against the real kernel. These tests run in the guest too.
#include <sys/mman.h>

#include <vector>

#include <pinyard/registrars/mlock.hpp>

#include "cache/fixture.hpp"
#include "support/child.hpp"
#include "support/hole.hpp"
#include "support/pattern.hpp"
#include "support/restrictions.hpp"
#include "support/usage.hpp"

namespace pinyard::test {
namespace {

Cache<MlockRegistrar::Key> mlock_cache() {
  return must(make_cache(MlockRegistrar{}, {.watch = Watch::manual}));
}

std::size_t locked_pages() { return status_bytes("VmLck") / page; }

TEST(Mlock, OverlappingRangesDoNotUnlockEachOtherEvenAcrossCaches) {
  const auto memory = map_pages(8);
  auto first = mlock_cache();
  auto second = mlock_cache();
  use(first, part(memory, 0, 5));
  use(second, part(memory, 3, 5));
  use(second, part(memory, 4, 1), Access::none, {.tag = 1});
  EXPECT_EQ(locked_pages(), 8U);
  first.evict();
  EXPECT_EQ(locked_pages(), 5U);
  second.invalidate(part(memory, 7, 1));
  EXPECT_EQ(locked_pages(), 1U);
  second.evict();
  EXPECT_EQ(locked_pages(), 0U);
}

TEST(Mlock, UnlocksWhatIsLeftOfAStaleRangeAndSparesItsSuccessor) {
  const auto memory = map_pages(16);
  auto cache = mlock_cache();
  auto old = hold(cache, whole(memory));
  ASSERT_EQ(munmap(memory.data(), 3 * page), 0);
  ASSERT_NE(mmap(memory.data() + 8 * page, page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
                 -1, 0),
            MAP_FAILED);
  cache.invalidate(whole(memory));
  use(cache, part(memory, 8, 1));
  old.reset();
  EXPECT_EQ(locked_pages(), 1U);
}

TEST(Mlock, RefusesHolesAndMissingRightsAndLeavesNothingLocked) {
  const auto memory = map_pages(3);
  auto cache = mlock_cache();
  ASSERT_EQ(mprotect(memory.data() + page, page, PROT_READ), 0);
  ASSERT_EQ(mprotect(memory.data() + 2 * page, page, PROT_NONE), 0);
  EXPECT_FAILS(cache.acquire(part(memory, 0, 2), Access::local_write), Errc::invalid, "rights");
  EXPECT_FAILS(cache.acquire(part(memory, 0, 3), Access::none), Errc::invalid, "rights");
  EXPECT_FAILS(cache.acquire(pages_with_a_hole(), Access::none), Errc::invalid, "mapped");
  EXPECT_EQ(locked_pages(), 0U);
  EXPECT_OK(cache.acquire(part(memory, 0, 2), Access::remote_read));
}

TEST(Mlock, EvictsAtTheMemlockLimitAndThenNamesIt) {
  EXPECT_TRUE(in_child([] {
    limit_memlock(16 * page);
    const auto memory = map_pages(200);
    auto cache = must(make_cache(MlockRegistrar{}, {.max_bytes = GiB, .watch = Watch::manual}));
    const auto unaligned = [&](std::size_t i) {
      return must(part(memory, 2 * i, 2).slice(9, page));
    };
    for (std::size_t i = 0; i < 100; ++i) ASSERT_OK(cache.acquire(unaligned(i), Access::all));
    std::vector<Registration<MlockRegistrar::Key>> held;
    for (std::size_t i = 0; i < 8; ++i) held.push_back(hold(cache, unaligned(i)));
    EXPECT_FAILS(cache.acquire(unaligned(8), Access::none), Errc::exhausted, "RLIMIT_MEMLOCK is");
    EXPECT_EQ(locked_pages(), 16U);
  }));
}

TEST(Mlock, LeavesNoSplitMappingsBehind) {
  const auto memory = map_pages(1000);
  fill_pattern(whole(memory).writable_bytes(), 1);
  auto cache = must(make_cache(MlockRegistrar{}, {.max_entries = 40, .watch = Watch::manual}));
  const auto churn = [&] {
    for (std::size_t i = 0; i < 2000; ++i) use(cache, part(memory, i * 37 % 990, 1 + i % 7));
  };
  churn();
  cache.evict();
  const std::size_t baseline = mapping_count();
  churn();
  EXPECT_GT(mapping_count(), baseline + 20);
  cache.evict();
  EXPECT_LE(mapping_count(), baseline + 4);  // the allocator may have grown
}

}  // namespace
}  // namespace pinyard::test
