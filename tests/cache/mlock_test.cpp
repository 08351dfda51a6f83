// The mlock registrar, against the real kernel. These tests run in the guest too.
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <functional>
#include <vector>

#include <pinyard/registrars/mlock.hpp>

#include "base/sanitizers.hpp"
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

// A raw call, because sanitizers turn mlock() into nothing.
void lock_for_the_program(Buffer buffer, int flags = 0) {
  ASSERT_EQ(syscall(SYS_mlock2, buffer.address(), buffer.size(), flags), 0);
}

TEST(Mlock, TheProgramsOwnLockOutlastsAnEntryHoweverThatEnds) {
  using MlockCache = Cache<MlockRegistrar::Key>;
  const std::vector<std::function<void(MlockCache&)>> ends{
      [](MlockCache& cache) { cache.evict(); }, [](MlockCache& cache) { cache.close().value(); },
      [](MlockCache& /*cache*/) { EXPECT_TRUE(in_child([] {})); }};
  enum When { before, before_on_fault, after, between_two_entries };
  struct Layout {
    std::size_t first_locked, locked, first_registered, registered;
  };
  std::size_t turn = 0;
  for (const When when : {before, before_on_fault, after, between_two_entries}) {
    for (const Layout at :
         {Layout{0, 8, 0, 8}, {0, 8, 2, 3}, {3, 2, 0, 8}, {0, 3, 2, 6}, {4, 1, 4, 1}}) {
      const auto memory = map_pages(8);
      const Buffer own = part(memory, at.first_locked, at.locked);
      const Buffer registered = part(memory, at.first_registered, at.registered);
      auto cache = mlock_cache();
      if (when < after) lock_for_the_program(own, when == before ? 0 : MLOCK_ONFAULT);
      use(cache, registered, Access::local_write);
      if (when >= after) lock_for_the_program(own);
      if (when == between_two_entries) use(cache, registered, Access::none, {.tag = 1});
      EXPECT_EQ(locked_pages() * page, Range::of(own).hull(Range::of(registered)).size());
      ends[turn++ % ends.size()](cache);
      ASSERT_EQ(locked_pages(), at.locked) << when << ", from page " << at.first_locked;
      ASSERT_EQ(syscall(SYS_munlock, own.address(), own.size()), 0);
      ASSERT_EQ(locked_pages(), 0U);
    }
  }
}

TEST(Mlock, AStaleEntrySparesWhatTheProgramHasLockedInItsPlace) {
  const auto memory = map_pages(4);
  auto cache = mlock_cache();
  use(cache, whole(memory));
  ASSERT_NE(
      mmap(memory.data(), 3 * page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
      MAP_FAILED);
  lock_for_the_program(part(memory, 0, 3));
  cache.invalidate(whole(memory));
  EXPECT_EQ(locked_pages(), 3U);
}

TEST(Mlock, MlockallOutlastsEntriesFromBeforeAndAfterIt) {
  if (under_sanitizer || geteuid() != 0) GTEST_SKIP() << "it takes root, and no shadow memory";
  for (const int flags : {MCL_CURRENT, MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT}) {
    EXPECT_TRUE(in_child([&] {
      const auto memory = map_pages(4);
      auto cache = mlock_cache();
      use(cache, part(memory, 0, 2));
      ASSERT_EQ(mlockall(flags), 0);
      use(cache, part(memory, 2, 2));
      const auto later = map_pages(2);
      use(cache, whole(later));
      cache.evict();
      const auto is_locked = [](Buffer buffer) {
        return msync(Range::of(buffer).pointer(), page, MS_INVALIDATE) != 0 && errno == EBUSY;
      };
      for (std::size_t i = 0; i < 4; ++i) EXPECT_TRUE(is_locked(part(memory, i, 1))) << i;
      EXPECT_EQ(is_locked(whole(later)), (flags & MCL_FUTURE) != 0);
    }));
  }
}

TEST(Mlock, WithNoDescriptorLeftToAskTheKernelTheProgramsLockStays) {
  EXPECT_TRUE(in_child([] {
    const auto memory = map_pages(1);
    auto cache = mlock_cache();
    use(cache, whole(memory));
    lock_for_the_program(whole(memory));
    rlimit files{};
    ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &files), 0);
    const rlimit none{0, files.rlim_max};
    ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &none), 0);
    EXPECT_EQ(cache.evict(), page);
    ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &files), 0);
    EXPECT_EQ(locked_pages(), 1U);
  }));
}

class MlockWithHooks : public testing::Test {
 protected:
  void SetUp() override {
    if (under_sanitizer) GTEST_SKIP() << "libc is not patched in this build";
    cache = must(make_cache(MlockRegistrar{}, {.watch = Watch::hooks}));
  }

  // Makes the second half of `memory` out of its first four pages.
  void move_and_grow() const {
    ASSERT_NE(mremap(memory.data(), 4 * page, 8 * page, MREMAP_MAYMOVE | MREMAP_FIXED,
                     memory.data() + 8 * page),
              MAP_FAILED);
    ASSERT_EQ(mmap(memory.data(), 4 * page, PROT_NONE,
                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0),
              memory.data());
  }

  const os::Mapping memory = map_pages(16);
  Cache<MlockRegistrar::Key> cache;
};

TEST_F(MlockWithHooks, PagesThatMoveLeaveTheirLockBehind) {
  use(cache, part(memory, 0, 4));
  move_and_grow();
  EXPECT_EQ(locked_pages(), 0U);
}

TEST_F(MlockWithHooks, PagesThatMoveKeepTheProgramsLock) {
  use(cache, part(memory, 0, 4));
  lock_for_the_program(part(memory, 0, 4));
  move_and_grow();
  cache.evict();
  EXPECT_EQ(locked_pages(), 8U);
}

TEST_F(MlockWithHooks, PagesThatStayAreStillLockedAndNewOnesAreNot) {
  auto held = hold(cache, part(memory, 0, 4));
  ASSERT_EQ(mremap(memory.data(), 4 * page, 16 * page, 0), MAP_FAILED);
  EXPECT_EQ(locked_pages(), 4U);
  ASSERT_EQ(munmap(memory.data() + 4 * page, 12 * page), 0);
  ASSERT_EQ(mremap(memory.data(), 4 * page, 16 * page, 0), memory.data());
  EXPECT_EQ(locked_pages(), 4U);
  held.reset();
  cache.evict();
  EXPECT_EQ(locked_pages(), 0U);
}

TEST_F(MlockWithHooks, AnEntryDoesNotKeepTheProgramFromEmptyingItsPages) {
  use(cache, part(memory, 2, 4));
  memory.data()[3 * page] = std::byte{1};
  ASSERT_EQ(madvise(memory.data(), 4 * page, MADV_DONTNEED), 0);
  EXPECT_EQ(memory.data()[3 * page], std::byte{0});
  EXPECT_EQ(cache.stats().entries, 0U);
  EXPECT_TRUE(eventually([] { return locked_pages() == 0; }));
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
