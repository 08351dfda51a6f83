// Many threads and many holds; and cost that grows no faster than the job.
#include <malloc.h>
#include <sys/prctl.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <fstream>
#include <latch>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "base/sanitizers.hpp"
#include "cache/fixture.hpp"
#include "support/child.hpp"
#include "support/membarrier.hpp"

namespace pinyard::test {
namespace {

// Shows a holder, without a lock, whether its registration is still pinned.
struct SlotRegistrar {
  struct Key {
    std::atomic<std::uintptr_t>* slot;
  };

  Result<Key> pin(const PinRequest& request) const {
    for (int turn = 0; turn < 100; ++turn) {  // a slot may come free behind the search
      for (auto& slot : *slots) {
        std::uintptr_t vacant = 0;
        if (slot.compare_exchange_strong(vacant, request.range.address())) return Key{&slot};
      }
    }
    return Error(Errc::system, "more than four registrations at once");
  }
  static void unpin(Key key) { key.slot->store(0); }

  std::array<std::atomic<std::uintptr_t>, 4>* slots;
};

TEST(Threads, TwoOnEightRegionsWithRoomForFour) {
  constexpr std::uint64_t rounds = under_sanitizer ? 50'000 : 500'000;  // for each thread
  std::array<std::atomic<std::uintptr_t>, 4> slots{};
  auto cache = must(make_cache(SlotRegistrar{&slots}, {.max_entries = 4, .watch = Watch::manual}));
  const auto work = [&](unsigned seed) {
    std::minstd_rand random(seed);
    for (std::uint64_t round = 0; round < rounds; ++round) {
      const Buffer region = pages(2 * (random() % 8));
      const auto held = cache.acquire(region, Access::none);
      ASSERT_OK(held);
      for (int look = 0; look < 20; ++look) ASSERT_EQ(held->key().slot->load(), region.address());
    }
  };
  {
    const std::jthread other(work, 1);
    work(2);
  }
  const CacheStats stats = cache.stats();
  EXPECT_EQ(stats.hits + stats.misses, 2 * rounds);
  EXPECT_GT(stats.evictions, rounds / 2);
  EXPECT_OK(cache.close());
}

TEST(Threads, OneThatHopsBetweenEntriesDoesNotMakeAllSeemHeld) {
  auto cache = must(make_cache(FreeRegistrar{}, {.max_entries = 2, .watch = Watch::manual}));
  const std::jthread hopper([&](const std::stop_token& stop) {
    for (std::size_t hop = 0; !stop.stop_requested(); ++hop) {
      const auto held = cache.find(pages(hop % 3), Access::none);
      if (held) std::this_thread::yield();
    }
  });
  for (std::size_t i = 0; i < 5000; ++i) ASSERT_OK(cache.acquire(pages(i % 3), Access::none));
}

using Holders = WithDevice;

TEST_F(Holders, AnyNumberInOneThreadReleasedOnAnother) {
  constexpr std::size_t count = 20'000;
  auto cache = manual_cache({.max_bytes = SIZE_MAX});
  std::vector<DeviceHold> held;
  for (std::size_t i = 0; i < count; ++i) held.push_back(hold_by_hit(cache, pages(i)));
  EXPECT_EQ(cache.evict(), 0U);
  cache.invalidate(pages(0, count / 2));
  EXPECT_EQ(device->live(), count);
  std::jthread([&] { held.clear(); }).join();
  EXPECT_EQ(device->live(), count / 2);
  EXPECT_EQ(cache.evict(), count / 2 * page);
  EXPECT_EQ(cache.stats().hits, count);
}

// A hit that the inlined path gives up on costs a call, and perhaps a search or an atomic add.
TEST(Holding, ThousandsReleasedInAnyOrderStayOnTheInlinedPath) {
  if (!membarrier_works()) GTEST_SKIP() << "membarrier is denied here";
  using Typed = detail::TypedRegistrar<FreeRegistrar>;
  const auto cache = must(detail::UntypedCache::create(std::make_unique<Typed>(FreeRegistrar{}),
                                                       {.watch = Watch::manual}));
  ASSERT_OK(cache.acquire(pages(0), Access::none, {}));
  std::vector<detail::Hold> held(4096);
  for (detail::Hold& each : held) each = must(cache.acquire(pages(0), Access::none, {}));
  std::minstd_rand random;
  for (const std::size_t batch : {1, 7, 500, 4096}) {
    std::ranges::shuffle(held, random);
    for (std::size_t i = 0; i < batch; ++i) held[i].reset();
    for (std::size_t i = 0; i < batch; ++i) {
      ASSERT_TRUE(held[i] = cache.try_hit(pages(0), Access::none, {})) << i << " of " << batch;
    }
  }
}

TEST_F(Holders, ReleasedHereAndElsewhereInAnyOrderKeepJustTheirEntries) {
  constexpr std::size_t count = 600;
  auto cache = manual_cache({.max_bytes = SIZE_MAX});
  std::vector<DeviceHold> held(count);
  std::minstd_rand random;
  for (int round = 0; round < 40; ++round) {
    const std::size_t one_in = round % 8 == 7 ? 100 : 2;  // few stay, so slots are given back
    std::vector<DeviceHold> handed_over;
    for (DeviceHold& each : held) {
      if (random() % one_in == 0) continue;
      random() % 2 == 0 ? each.reset() : handed_over.push_back(std::move(each));
    }
    std::jthread other([&] { handed_over.clear(); });
    for (std::size_t i = 0; i < count && one_in == 2; ++i) {
      if (!held[i] && random() % 4 != 0) held[i] = hold_by_hit(cache, pages(i));
    }
    other.join();
    cache.evict();
    std::size_t holds = 0;
    for (const DeviceHold& each : held) {
      holds += each ? 1 : 0;
      ASSERT_TRUE(!each || device->is_pinned(each.key()));
    }
    ASSERT_EQ(device->live(), holds);
  }
}

TEST_F(Holders, OutliveTheirThreads) {
  auto cache = manual_cache();
  std::vector<DeviceHold> held(200);
  for (std::size_t i = 0; i < held.size(); ++i) {
    std::jthread([&] { held[i] = hold_by_hit(cache, pages(i)); }).join();
  }
  EXPECT_EQ(cache.evict(), 0U);
  EXPECT_EQ(cache.stats().hits, held.size());
  held.clear();
  EXPECT_OK(cache.close());
}

TEST_F(Holders, MoreThreadsThanIndices) {
  if (under_sanitizer) GTEST_SKIP() << "a thousand threads take a gigabyte under a sanitizer";
  constexpr std::ptrdiff_t count = detail::Lookup::max_threads + 20;
  auto cache = manual_cache();
  const auto key = use(cache, pages(0));
  std::latch all_hold(count);
  std::latch may_leave(1);
  std::vector<std::jthread> threads;
  for (std::ptrdiff_t i = 0; i < count; ++i) {
    threads.emplace_back([&] {
      const auto held = hold(cache, pages(0));
      all_hold.count_down();
      may_leave.wait();
      EXPECT_TRUE(device->is_pinned(key));
    });
  }
  all_hold.wait();
  cache.invalidate(pages(0));
  may_leave.count_down();
  threads.clear();
  EXPECT_EQ(device->live(), 0U);
  EXPECT_EQ(cache.stats().hits, std::uint64_t{count});
}

TEST_F(Holders, EveryCallRacesWithEveryOther) {
  device->quota = 24;
  auto cache = manual_cache({.max_entries = 32});
  const auto work = [&](unsigned seed) {
    std::minstd_rand random(seed);
    std::array<DeviceHold, 3> held;
    for (int round = 0; round < 20'000; ++round) {
      const Buffer buffer = pages(random() % 48, 1 + random() % 3);
      DeviceHold& slot = held[random() % held.size()];
      ASSERT_TRUE(!slot || device->is_pinned(slot.key()));
      switch (random() % 24) {
        case 0: cache.invalidate(buffer); break;
        case 1: cache.evict(2 * page); break;
        case 2: pages_lost(Range::of(buffer).pointer(), buffer.size()); break;
        case 3: slot = cache.find(buffer, Access::none); break;
        case 4: slot = hold(cache, buffer, Access::none, {Keep::while_held}); break;
        default: slot = hold(cache, buffer, static_cast<Access>(random() % 4));
      }
    }
  };
  {
    const std::jthread first(work, 1);
    const std::jthread second(work, 2);
    work(3);
  }
  EXPECT_OK(cache.close());
  EXPECT_EQ(device->live(), 0U);
}

TEST_F(Holders, OfOneBufferNeverMakeAnExclusiveRegistrarOverlap) {
  device->limits = {.exclusive = true, .keep_idle = false};
  device->on_pin = [](const PinRequest&) { return std::this_thread::yield(), Result<void>(); };
  auto cache = manual_cache();
  const auto work = [&] {
    for (int round = 0; round < 3000; ++round) use(cache, pages(0));
  };
  {
    const std::jthread other(work);
    work();
  }
  EXPECT_EQ(device->peak(), 1U);
}

using Callbacks = WithDevice;

// The registrar waits for a driver's lock, whose owner unmaps and uses the cache meanwhile.
TEST_F(Callbacks, RunOutsideEveryLock) {
  auto cache = watched_cache();
  std::recursive_mutex driver;
  std::atomic<int> waiting = 0;
  device->on_unpin = [&] {
    ++waiting;
    const std::lock_guard lock(driver);
  };
  device->on_pin = [&](const PinRequest&) { return device->on_unpin(), Result<void>(); };
  const auto steady = map_pages(1);
  const auto while_the_driver_is_locked = [&](const std::function<void()>& blocked) {
    auto passing = map_pages(1);
    const auto held = hold(cache, whole(passing));
    std::unique_lock lock(driver);
    const int before = waiting;
    const std::jthread other(blocked);
    ASSERT_TRUE(eventually([&] { return waiting > before; }));
    passing.reset();
    const auto another = map_pages(1);
    EXPECT_OK(cache.acquire(whole(another), Access::none));
    cache.evict();
    lock.unlock();
  };
  DeviceHold own;
  while_the_driver_is_locked(
      [&] { own = hold(cache, whole(steady), Access::none, {Keep::bypass}); });
  while_the_driver_is_locked([&] { own.reset(); });
  EXPECT_OK(cache.close());
}

TEST_F(Callbacks, MayUseAnotherCache) {
  struct Stacked {
    using Key = DeviceHold;
    Result<Key> pin(const PinRequest& request) { return below.acquire(request.range, Access::all); }
    void unpin(Key& key) {
      key.reset();
      below.evict();
    }
    DeviceCache below;
  };
  auto cache =
      must(make_cache(Stacked{manual_cache()}, {.max_entries = 2, .watch = Watch::manual}));
  for (std::size_t i = 0; i < 10; ++i) hold(cache, pages(i));
  EXPECT_EQ(device->peak(), 2U);
  pages_lost(Range::of(pages(0)).pointer(), 10 * page);
  EXPECT_TRUE(eventually([&] { return device->live() == 0; }));
}

class Bookkeeping : public testing::Test {
 protected:
  void SetUp() override {
    if (under_sanitizer) GTEST_SKIP() << "a sanitizer's allocator keeps no such figures";
    if (!has_small_pages) {
      GTEST_SKIP() << "huge pages cannot be turned off, so the figures move in steps of one";
    }
    use(cache, pages(0));
  }

  // A large table is no part of the heap: it has mappings of its own, which core dumps leave out.
  static std::size_t resident_in_tables() {
    std::ifstream lines{"/proc/self/smaps"};
    std::size_t total = 0;
    std::size_t anonymous = 0;
    for (std::string line; std::getline(lines, line);) {
      if (line.starts_with("Anonymous:")) anonymous = std::stoul(line.substr(10)) * KiB;
      if (line.starts_with("VmFlags:") && line.find(" dd") != std::string::npos) total += anonymous;
    }
    return total;
  }

  template <class Work>
  static std::size_t bytes_taken_by(Work work) {
    const auto in_use = [] {
      const std::size_t tables = resident_in_tables();
      return tables + mallinfo2().uordblks + mallinfo2().hblkhd;
    };
    const std::size_t before = in_use();
    work();
    return std::max(in_use(), before) - before;
  }

  const bool has_small_pages = prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0) == 0;  // before any table
  Cache<void*> cache = must(make_cache(
      FreeRegistrar{}, {.max_bytes = SIZE_MAX, .max_entries = SIZE_MAX, .watch = Watch::manual}));
};

TEST_F(Bookkeeping, IsAtMost130BytesForEachDenseRegion) {
  std::size_t next = 1;
  for (const std::size_t count : {100'000, 1'000'000}) {
    const std::size_t bytes = bytes_taken_by([&] {
      for (std::size_t i = 0; i < count; ++i, next += 4) use(cache, pages(next, 4));
    });
    std::printf("%zu bytes for each of %zu regions\n", bytes / count, count);
    EXPECT_GE(bytes / count, sizeof(detail::Entry));
    EXPECT_LE(bytes / count, page == 4096 ? 130U : 1000U);
  }
  EXPECT_EQ(cache.stats().entries, 1'100'001U);
  EXPECT_EQ(cache.evict(), 4'400'001U * page);
}

TEST_F(Bookkeeping, IsSmallForAHugeRegion) {
  const Buffer huge = pages(123'457, 64 * GiB / page);
  const std::size_t bytes = bytes_taken_by([&] { use(cache, huge); });
  std::printf("%zu bytes for a region of 64 GiB\n", bytes);
  EXPECT_LE(bytes, 6 * KiB);
  EXPECT_TRUE(has(cache, must(huge.slice(40 * GiB, 24 * GiB))));
}

TEST_F(Bookkeeping, StaysFlatAsEntriesThreadsAndCachesComeAndGo) {
  std::size_t next = 1;
  const auto churn = [&] {
    for (int round = 0; round < 300; ++round) {
      auto passing = must(make_cache(FreeRegistrar{}, {.watch = Watch::manual}));
      std::jthread([&] {
        hold_by_hit(passing, pages(0));
        for (int i = 0; i < 20; ++i) hold_by_hit(cache, pages(next += 100'003));
      }).join();
      cache.evict();
    }
  };
  churn();
  EXPECT_LE(bytes_taken_by(churn), 4 * KiB);
}

}  // namespace
}  // namespace pinyard::test
