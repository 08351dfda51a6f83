// Which watchers start, and what a user is told when one cannot.
#include <sys/prctl.h>
#include <unistd.h>

#include <string>
#include <thread>

#include <pinyard/pool.hpp>
#include <pinyard/process.hpp>

#include "base/log.hpp"
#include "base/sanitizers.hpp"
#include "component/registry.hpp"
#include "component/watcher.hpp"
#include "support/restrictions.hpp"
#include "support/usage.hpp"
#include "watch/fixture.hpp"
#include "watch/hooks/patch.hpp"

namespace pinyard::test {
namespace {

using watch::Level;

bool libc_is_patched() { return watch::is_diverted(SYS_munmap); }

TEST(Fallback, UsesTheBestLevelThatWorks) {
  SKIP_WITHOUT_USERFAULTFD();
  const auto status = must(watch::start_watcher());
  EXPECT_OK(status.userfaultfd);
  EXPECT_EQ(status.level, hooks_can_run() ? Level::full : Level::strict);
  EXPECT_EQ(libc_is_patched(), hooks_can_run());
  if (under_sanitizer) {
    EXPECT_FAILS(status.hooks, Errc::unsupported, "sanitizer");
  }
}

TEST(Fallback, NoThreadStartsBeforeMemoryNeedsWatching) {
  const std::size_t threads = thread_count();
  const auto manual = snapshot_cache(Watch::manual);
  EXPECT_EQ(bool{must(component::find<component::Watcher>("hooks"))->query()}, hooks_can_run());
  EXPECT_EQ(bool{must(component::find<component::Watcher>("userfaultfd"))->query()},
            userfaultfd_works());
  EXPECT_FALSE(libc_is_patched());
  const auto automatic = snapshot_cache();
  EXPECT_EQ(libc_is_patched(), hooks_can_run());
  EXPECT_EQ(thread_count(), threads);
}

TEST(Fallback, StrictPatchesNothingAndALaterCacheStillGetsHooks) {
  SKIP_WITHOUT_USERFAULTFD();
  auto strict = snapshot_cache(Watch::strict);
  const Plot plot{pages(1)};
  EXPECT_TRUE(caches_afresh(strict, plot.bytes().data()));
  EXPECT_FALSE(libc_is_patched());

  auto automatic = snapshot_cache();
  EXPECT_TRUE(caches_afresh(automatic, plot.bytes().data()));
  EXPECT_EQ(libc_is_patched(), hooks_can_run());
  EXPECT_TRUE(follows_an_unmap(strict));
}

TEST(Fallback, FallsBackToHooksInAContainerAndSaysWhy) {
  SKIP_WITHOUT_HOOKS();
  static std::string logged;
  ASSERT_OK(configure("log.level=warning"));
  log::set_sink([](log::Level, const char* line, void*) { logged += line; }, nullptr);
  enter(Mode::userfaultfd_denied);
  const auto status = must(watch::start_watcher());
  EXPECT_EQ(status.level, Level::hooks_only);
  EXPECT_FAILS(status.userfaultfd, Errc::denied, "seccomp");
  EXPECT_NE(logged.find("userfaultfd is off"), std::string::npos) << logged;

  auto automatic = snapshot_cache();
  const Plot plot{pages(1)};
  logged.clear();
  EXPECT_FALSE(caches_afresh(automatic, plot.bytes().data()));
  for (const char* words :
       {"userfaultfd is off", "allow userfaultfd", "Watch::hooks", "watch.trust_libc"}) {
    EXPECT_NE(logged.find(words), std::string::npos) << logged;
  }

  auto cache = snapshot_cache(Watch::hooks);
  ASSERT_TRUE(caches_afresh(cache, plot.bytes().data()));
  logged.clear();
  EXPECT_FALSE(caches_afresh(automatic, plot.bytes().data())) << "it has not vouched";
  EXPECT_EQ(logged, "");
  unmap(Via::instruction, plot.bytes());
  map(Via::libc, pages(1), plot.bytes().data(), MAP_FIXED_NOREPLACE);
  EXPECT_TRUE(caches_afresh(cache, plot.bytes().data())) << "the mapping side sees the reuse";

  auto strict = snapshot_cache(Watch::strict);
  EXPECT_FALSE(caches_afresh(strict, plot.bytes().data()));
  EXPECT_EQ(strict.stats().unwatched, 1U);
}

TEST(Fallback, ASettingVouchesForEveryCache) {
  SKIP_WITHOUT_HOOKS();
  auto cache = snapshot_cache(enter(Mode::userfaultfd_denied));
  ASSERT_OK(configure("watch.trust_libc=true"));
  EXPECT_TRUE(follows_an_unmap(cache));
}

TEST(Fallback, WatchesAProcessThatHasRegisteredNothingButPools) {
  for (const Mode mode : {Mode::automatic, Mode::strict, Mode::userfaultfd_denied}) {
    if (mode == Mode::userfaultfd_denied ? !hooks_can_run() : !userfaultfd_works()) continue;
    EXPECT_TRUE(in_child([&] {
      auto cache = snapshot_cache(enter(mode));
      auto pool = must(Pool::create({.size = 8 * MiB, .shared = true}));
      const Block block = must(pool.allocate(pages(1), pages(1)));
      const auto whole = must(cache.acquire(pool.extent(), Access::all));
      ASSERT_OK(pool.trim());
      EXPECT_FALSE(whole.stale());
      ASSERT_EQ(madvise(block.buffer().writable_bytes().data(), pages(1), MADV_REMOVE), 0);
      EXPECT_TRUE(whole.stale());
      EXPECT_TRUE(caches_afresh(cache, block.buffer().writable_bytes().data()));
    })) << mode;
  }
}

TEST(Fallback, FallsBackToStrictWhereCodeCannotBeWritten) {
  SKIP_WITHOUT_HOOKS();
  SKIP_WITHOUT_USERFAULTFD();
  constexpr int set_memory_deny_write_execute = 65;
  if (prctl(set_memory_deny_write_execute, 1, 0, 0, 0) != 0) GTEST_SKIP() << "needs Linux 6.3";
  const auto status = must(watch::start_watcher());
  EXPECT_EQ(status.level, Level::strict);
  EXPECT_FAILS(status.hooks, Errc::denied, "cannot be patched");
  auto cache = snapshot_cache();
  EXPECT_TRUE(follows_an_unmap(cache));
}

TEST(Fallback, TheWholeInterfaceWorksWithNoWatcher) {
  auto cache = snapshot_cache(enter(Mode::no_watcher));
  const Plot plot{pages(2)};
  const std::uint64_t word = stamp(plot.bytes().data());
  auto held = must(cache.acquire(plot.bytes(), Access::all));
  EXPECT_EQ(held.key(), word);
  EXPECT_FALSE(cache.find(plot.bytes(), Access::all));
  pages_lost(plot.bytes().data(), 1);
  EXPECT_TRUE(held.stale());
  cache.invalidate(plot.bytes());
  EXPECT_FAILS(cache.close(), Errc::busy);
  held.reset();
  EXPECT_EQ(cache.evict(), 0U);
  EXPECT_EQ(cache.stats().unwatched, 1U);
  EXPECT_OK(cache.close());
  EXPECT_EQ(level(), Level::uncached);
  EXPECT_FAILS(must(watch::start_watcher()).hooks, Errc::unsupported, "watch.hooks");
}

TEST(Fallback, RegistersUncachedWhenASystemCallOfItsOwnFails) {
  if (under_sanitizer) GTEST_SKIP() << "the sanitizer needs these calls itself";
  for (const long number :
       {SYS_clone3, SYS_eventfd2, SYS_ioctl, SYS_openat, SYS_mprotect, SYS_close_range}) {
    EXPECT_TRUE(in_child([&] {
      auto cache = snapshot_cache();
      const Plot plot{pages(1)};
      deny_syscalls({number}, EPERM);
      for (int round = 0; round < 2; ++round) {
        const std::uint64_t word = stamp(plot.bytes().data());
        EXPECT_EQ(must(cache.acquire(plot.bytes(), Access::all)).key(), word);
        map(Via::libc, pages(1), plot.bytes().data(), MAP_FIXED);
      }
    })) << "system call "
        << number;
  }
}

TEST(Checkpoint, StopsTheWatcherAndTheNextMissStartsItAgain) {
  SKIP_WITHOUT_USERFAULTFD();
  std::thread([] {}).join();  // ThreadSanitizer starts one of its own with the first
  auto cache = snapshot_cache();
  const std::size_t threads = thread_count();
  const std::size_t descriptors = descriptor_count();
  const Plot plot{pages(1)};
  for (const Checkpoint step : {Checkpoint::resume, Checkpoint::restart}) {
    ASSERT_TRUE(caches_afresh(cache, plot.bytes().data()));
    ASSERT_OK(checkpoint(Checkpoint::prepare));
    EXPECT_TRUE(eventually([&] { return thread_count() <= threads; }));
    EXPECT_EQ(descriptor_count(), descriptors);
    map(Via::instruction, pages(1), plot.bytes().data(), MAP_FIXED);
    ASSERT_OK(checkpoint(step));
    EXPECT_TRUE(follows_an_unmap(cache, Via::instruction));
  }
}

TEST(Checkpoint, AChildThatKeptTheDescriptorCannotBlockAnUnmap) {
  SKIP_WITHOUT_USERFAULTFD();
  auto cache = snapshot_cache();
  const Plot plot{pages(1)};
  ASSERT_TRUE(caches_afresh(cache, plot.bytes().data()));
  const IdleClone child;
  ASSERT_OK(checkpoint(Checkpoint::prepare));
  map(Via::instruction, pages(1), plot.bytes().data(), MAP_FIXED);
  ASSERT_OK(checkpoint(Checkpoint::resume));
  EXPECT_TRUE(caches_afresh(cache, plot.bytes().data()));
}

TEST(Fork, AChildWatchesForItself) {
  SKIP_WITHOUT_USERFAULTFD();
  if (under_sanitizer) GTEST_SKIP() << "sanitizers do not survive new threads after such a fork";
  const std::size_t descriptors = descriptor_count();
  auto cache = snapshot_cache();
  const Plot plot{pages(1)};
  ASSERT_TRUE(caches_afresh(cache, plot.bytes().data()));
  EXPECT_TRUE(in_child([&] {
    EXPECT_EQ(descriptor_count(), descriptors + 1) << "only the link to the test is new";
    auto own = snapshot_cache();
    ASSERT_TRUE(caches_afresh(own, plot.bytes().data()));
    map(Via::instruction, pages(1), plot.bytes().data(), MAP_FIXED);
    EXPECT_TRUE(caches_afresh(own, plot.bytes().data()));
    EXPECT_EQ(level(), hooks_can_run() ? Level::full : Level::strict);
  }));
  EXPECT_TRUE(follows_an_unmap(cache, Via::instruction));
}

}  // namespace
}  // namespace pinyard::test
