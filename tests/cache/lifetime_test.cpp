// Closing, fork, exit and checkpoints.
#include <malloc.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <string>
#include <thread>

#include <pinyard/process.hpp>

#include "base/log.hpp"
#include "base/sanitizers.hpp"
#include "cache/fixture.hpp"
#include "support/child.hpp"
#include "support/pattern.hpp"

namespace pinyard::test {
namespace {

using Closing = WithDevice;

TEST_F(Closing, IsBusyWhileAnythingIsHeldAndThenChangesNothing) {
  auto cache = manual_cache();
  use(cache, pages(9), Access::none, {Keep::persistent});
  const auto expect_busy_with = [&](const DeviceHold& /*held*/) {
    EXPECT_FAILS(cache.close(), Errc::busy, "held");
    EXPECT_TRUE(has(cache, pages(9)));
  };
  expect_busy_with(hold(cache, pages(0)));
  expect_busy_with(hold_by_hit(cache, pages(1)));
  expect_busy_with(hold(cache, pages(2), Access::none, {Keep::bypass}));
  auto stale = hold_by_hit(cache, pages(3));
  cache.invalidate(pages(3));
  expect_busy_with(stale);
  stale.reset();

  EXPECT_OK(cache.close());
  EXPECT_EQ(device->live(), 0U);
  EXPECT_EQ(device.use_count(), 1) << "the registrar must be destroyed";
  EXPECT_FAILS(cache.acquire(pages(0), Access::none), Errc::invalid, "closed");
  EXPECT_OK(cache.close());
}

TEST_F(Closing, RegistrationsOutliveTheirCache) {
  auto cache = manual_cache();
  use(cache, pages(0));
  auto by_miss = hold(cache, pages(1));
  auto by_hit = hold_by_hit(cache, pages(2));
  cache.reset();
  EXPECT_EQ(device->live(), 2U);
  by_miss.reset();
  EXPECT_FALSE(by_hit.stale());
  pages_lost(Range::of(pages(2)).pointer(), 1);
  EXPECT_TRUE(by_hit.stale());
  by_hit.reset();
  EXPECT_EQ(device->live(), 0U);
  EXPECT_EQ(device.use_count(), 1);
}

TEST_F(Closing, PrintsStatisticsOnceAndOnlyWhenAsked) {
  EXPECT_TRUE(in_child([&] {
    static std::string printed;
    log::set_sink([](log::Level, const char* line, void*) { printed += line; }, nullptr);
    manual_cache();
    EXPECT_EQ(printed, "");
    ASSERT_OK(configure("cache.print_stats=yes"));
    auto cache = manual_cache({.name = "nic"});
    for (int i = 0; i < 3; ++i) use(cache, pages(0));
    EXPECT_OK(cache.close());
    cache.reset();
    EXPECT_EQ(printed,
              "cache \"nic\": 2 hits, 1 misses, 0 unwatched, 0 evictions, 0 invalidations");
  }));
}

using Forking = WithDevice;

TEST_F(Forking, InheritedObjectsAreInertAndNewOnesWork) {
  auto cache = manual_cache();
  auto by_hit = hold_by_hit(cache, pages(0));
  auto own = hold(cache, pages(1), Access::none, {Keep::bypass});
  auto stale = hold_by_hit(cache, pages(2));
  cache.invalidate(pages(2));
  EXPECT_TRUE(in_child([&] {
    auto fresh = must(make_cache(FreeRegistrar{}, {.watch = Watch::manual}));
    hold_by_hit(fresh, pages(0));
    EXPECT_EQ(fresh.stats().hits, 1U);
    EXPECT_FAILS(cache.acquire(pages(0), Access::none), Errc::forked);
    EXPECT_FAILS(cache.close(), Errc::forked);
    EXPECT_FALSE(has(cache, pages(0)));
    EXPECT_TRUE(by_hit.stale());
    for (auto* each : {&by_hit, &own, &stale}) each->reset();
    cache.reset();
    EXPECT_EQ(device->live(), 3U);
  }));
  EXPECT_TRUE(has(cache, pages(0)));
}

TEST_F(Forking, IdleEntriesGoFirstSoTheChildKeepsTheirPages) {
  struct DontForkRegistrar {
    using Key = Range;
    static Result<Key> pin(const PinRequest& request) {
      const Range range = Range::of(request.range);
      EXPECT_EQ(madvise(range.pointer(), range.size(), MADV_DONTFORK), 0);
      return range;
    }
    static void unpin(Key range) { madvise(range.pointer(), range.size(), MADV_DOFORK); }
  };
  const auto memory = map_pages(4);
  fill_pattern(whole(memory).writable_bytes(), 1);
  auto cache = must(make_cache(DontForkRegistrar{}, {.watch = Watch::manual}));
  use(cache, whole(memory));
  EXPECT_TRUE(in_child([&] { EXPECT_TRUE(has_pattern(whole(memory).bytes(), 1)); }));
}

TEST_F(Forking, EvictionPrecedesTheLocksOfADriverThatStartedLater) {
  EXPECT_TRUE(in_child([&] {
    static std::atomic<bool> locked = false;
    device->on_pin = [](const PinRequest&) {
      pthread_atfork([] { locked = true; }, [] { locked = false; }, nullptr);
      return Result<void>();
    };
    device->on_unpin = [] { EXPECT_FALSE(locked); };
    auto cache = manual_cache();
    use(cache, pages(0));
    EXPECT_TRUE(in_child([] {}));
    EXPECT_EQ(device->live(), 0U);
  }));
}

TEST_F(Forking, AChildInheritsNoLockFromAThreadThatMakesCaches) {
  if (under_sanitizer) GTEST_SKIP() << "the sanitizer's allocator has locks that a child inherits";
  // Each trial is a new process, since only a driver's first caches add handlers.
  for (int trial = 0; trial < 25; ++trial) {
    ASSERT_TRUE(in_child([] {
      const auto one_cache = [] {
        auto cache = must(make_cache(FreeRegistrar{}));
        use(cache, whole(map_pages(1)));
      };
      const std::jthread connections{[&](const std::stop_token& stop) {
        while (!stop.stop_requested()) one_cache();
      }};
      for (int fork = 0; fork < 5; ++fork) {
        ASSERT_TRUE(in_child([&] {
          alarm(60);
          one_cache();
          ASSERT_EQ(std::atexit([] { _exit(0); }), 0);
          std::exit(1);
        }));
      }
    }));
  }
}

TEST_F(Forking, HandlersDoNotPileUpWithCaches) {
  if (under_sanitizer) GTEST_SKIP() << "malloc is not glibc's";
  const auto make_caches = [] {
    for (int i = 0; i < 5000; ++i) {
      auto cache = must(make_cache(FreeRegistrar{}, {.watch = Watch::manual}));
      use(cache, pages(0));
    }
  };
  const auto allocated = [] { return mallinfo2().uordblks + mallinfo2().hblkhd; };
  make_caches();
  const std::size_t before = allocated();
  make_caches();
  EXPECT_TRUE(eventually([&] { return allocated() < before + 64 * KiB; }))  // the janitor may lag
      << allocated() - before;
}

// Stands for a driver that starts at its first use and tears itself down at exit.
struct LazyDriver {
  using Key = int;
  static inline bool torn_down = false;

  static Result<Key> pin(const PinRequest& /*request*/) {
    [[maybe_unused]] static const int once = std::atexit([] { torn_down = true; });
    return 0;
  }
  static void unpin(Key /*key*/) {
    if (torn_down) _exit(3);
  }
  ~LazyDriver() { unpin(0); }
};

TEST(AtExit, NoRegistrarIsCalledOnceItsDriverMayBeGone) {
  EXPECT_TRUE(in_child([] {
    for (int other = 0; other < 100; ++other) must(make_cache(FreeRegistrar{}));
    // Registered first, so it runs last; it keeps the test program's own handlers from running.
    ASSERT_EQ(std::atexit([] { _exit(LazyDriver::torn_down ? 0 : 4); }), 0);
    static auto cache = must(make_cache(LazyDriver{}, {.watch = Watch::manual}));
    static Registration<int> held;
    use(cache, pages(0));
    held = hold(cache, pages(1), Access::none, {Keep::bypass});
    std::exit(5);
  }));
}

using Exiting = WithDevice;

TEST_F(Exiting, WaitsForAnUnpinThatTheLibrarysThreadHasBegun) {
  EXPECT_TRUE(in_child([&] {
    static std::atomic<bool> in_unpin = false;
    static std::atomic<bool> leaving = false;
    device->on_pin = [](const PinRequest&) {
      EXPECT_EQ(std::atexit([] { _exit(in_unpin ? 3 : 0); }), 0);
      return Result<void>();
    };
    device->on_unpin = [] {
      in_unpin = true;
      eventually([] { return leaving.load(); });
      usleep(20'000);
      in_unpin = false;
    };
    auto cache = manual_cache();
    use(cache, pages(0));
    pages_lost(Range::of(pages(0)).pointer(), 1);
    ASSERT_TRUE(eventually([] { return in_unpin.load(); }));
    leaving = true;
    std::exit(5);
  }));
}

using Checkpoints = WithDevice;

TEST_F(Checkpoints, WaitForHoldersAndThenDropEverything) {
  auto cache = manual_cache({.name = "nic"});
  use(cache, pages(0), Access::none, {Keep::persistent});
  auto held = hold_by_hit(cache, pages(1));
  EXPECT_FAILS(checkpoint(Checkpoint::prepare), Errc::busy, "nic");
  EXPECT_TRUE(has(cache, pages(0)));
  held.reset();

  ASSERT_OK(checkpoint(Checkpoint::prepare));
  EXPECT_EQ(device->live(), 0U);
  EXPECT_FAILS(cache.acquire(pages(0), Access::none), Errc::busy, "checkpoint");
  ASSERT_OK(checkpoint(Checkpoint::resume));
  EXPECT_EQ(use(cache, pages(0)), use(cache, pages(0)));
}

}  // namespace
}  // namespace pinyard::test
