// Faults that users of other registration caches have met.
#include <fcntl.h>
#include <malloc.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <latch>
#include <mutex>
#include <thread>
#include <vector>

#include <pinyard/process.hpp>

#include "base/sanitizers.hpp"
#include "support/restrictions.hpp"
#include "support/usage.hpp"
#include "watch/fixture.hpp"
#include "watch/race.hpp"

namespace pinyard::test {
namespace {

// Calls `work` in both directions, and counts what is pinned.
struct BusyRegistrar {
  using Key = int;
  Result<Key> pin(const PinRequest& /*unused*/) const {
    work();
    return ++*pinned;
  }
  void unpin(Key /*unused*/) const {
    work();
    --*pinned;
  }

  std::function<void()> work = [] {};
  std::shared_ptr<std::atomic<int>> pinned = std::make_shared<std::atomic<int>>(0);
};

// Four threads acquire and free buffers; the cache has room for few, so they also evict.
void churn(const BusyRegistrar& registrar, Allocator allocator,
           const std::function<void(Bytes)>& let_go) {
  auto cache = must(make_cache(registrar, {.max_entries = 64}));
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int i = 0; i < 4; ++i) {
    threads.emplace_back([&] {
      for (int round = 0; round < (under_sanitizer ? 200 : 2000); ++round) {
        const Bytes buffer = allocator.take();
        EXPECT_OK(cache.acquire(buffer, Access::all));
        if (round % 8 == 0) cache.evict();
        let_go(buffer);
      }
    });
  }
  threads.clear();
  EXPECT_OK(cache.close());
  EXPECT_EQ(*registrar.pinned, 0);
}

TEST(Faults, NoDeadlockWithARegistrarThatAllocates) {
  mallopt(M_MMAP_THRESHOLD, 128 * KiB);
  const auto allocate = [] { large_mallocs.give_back(large_mallocs.take()); };
  churn({.work = allocate}, large_mallocs, large_mallocs.give_back);
}

TEST(Faults, NoDeadlockWithADriversLockHeldAcrossAnUnmap) {
  std::mutex driver;
  for (const Via via : {Via::libc, Via::instruction}) {
    churn({.work = [&] { const std::lock_guard lock{driver}; }}, mapping_via<Via::libc>,
          [&](Bytes buffer) {
            const std::lock_guard lock{driver};
            unmap(via, buffer);
          });
  }
}

TEST(Faults, StartsWhileThirtyTwoThreadsMapAndUnmap) {
  SKIP_WITHOUT_USERFAULTFD();
  const auto start_in_a_storm = [] {
    std::latch looping{32};
    std::vector<std::jthread> threads;
    threads.reserve(32);
    for (int i = 0; i < 32; ++i) {
      threads.emplace_back([&](const std::stop_token& stop) {
        for (looping.count_down(); !stop.stop_requested(); std::this_thread::yield()) {
          unmap(Via::libc, map(Via::libc, pages(1)));
        }
      });
    }
    looping.wait();
    EXPECT_EQ(level(), hooks_can_run() ? watch::Level::full : watch::Level::strict);
    for (std::jthread& thread : threads) thread.request_stop();
    threads.clear();
    auto cache = snapshot_cache();
    EXPECT_TRUE(follows_an_unmap(cache));
  };
  for (int start = 0; start < (under_sanitizer ? 1 : 5); ++start)
    EXPECT_TRUE(in_child(start_in_a_storm));
}

TEST(Faults, DeadPagesAreUnpinnedWithNoFurtherCall) {
  SKIP_WITHOUT_USERFAULTFD();
  SKIP_WITHOUT_IO_URING();
  limit_memlock(8 * MiB);  // some kernels do not count what root pins
  const auto judge = make_uring_judge(Watch::automatic);
  for (const Via via : {Via::libc, Via::instruction}) {
    const Bytes buffer = map(Via::libc, Judge::largest);
    ASSERT_TRUE(judge->agrees_on(buffer));
    ASSERT_EQ(status_bytes("VmPin"), Judge::largest);
    unmap(via, buffer);
    EXPECT_TRUE(eventually([] { return status_bytes("VmPin") == 0; }));
  }
}

TEST(Faults, LossesDoNotPileUpBehindAStuckRegistrar) {
  SKIP_WITHOUT_HOOKS();
  std::mutex driver;
  const BusyRegistrar registrar{.work = [&] { const std::lock_guard lock{driver}; }};
  auto cache = must(make_cache(registrar));
  constexpr std::size_t count = 30'000;  // far more than the queue holds
  const Plot plot{pages(count)};
  ASSERT_OK(cache.acquire(plot.bytes().first(1), Access::all));
  ASSERT_OK(cache.acquire(plot.bytes().last(1), Access::all));

  const std::size_t resident = status_bytes("VmRSS");
  {
    const std::lock_guard lock{driver};
    for (std::size_t page = 0; page < count; ++page)
      madvise(&plot.bytes()[pages(page)], 1, MADV_DONTNEED);
    EXPECT_LT(status_bytes("VmRSS"), resident + MiB);
  }
  EXPECT_TRUE(eventually([&] { return *registrar.pinned == 0; }));
}

TEST(Faults, WatchingDoesNotUseUpTheProcessesMappings) {
  SKIP_WITHOUT_USERFAULTFD();
  if (under_sanitizer) GTEST_SKIP() << "the sanitizer maps memory of its own";
  const std::size_t limit = mapping_count() + 100;
  ASSERT_OK(configure("watch.max_mappings=" + std::to_string(limit)));
  auto cache = snapshot_cache();
  for (int i = 0; i < 1000; ++i) {
    const Bytes buffer = map(Via::libc, pages(1));
    const std::uint64_t word = stamp(buffer.data());
    ASSERT_EQ(must(cache.acquire(buffer, Access::all)).key(), word);
  }
  EXPECT_LT(mapping_count(), limit + 50);
  EXPECT_GT(cache.stats().entries, 50U);
  EXPECT_TRUE(caches_afresh(cache, Plot{16 * MiB}.bytes().data()));
}

TEST(Faults, SurvivesTheApplicationClosingEveryDescriptor) {
  SKIP_WITHOUT_USERFAULTFD();
  auto cache = snapshot_cache();
  const Plot plot{pages(1)};
  ASSERT_TRUE(caches_afresh(cache, plot.bytes().data()));
  closefrom(3);
  std::array<os::Descriptor, 4> reused;
  for (auto& file : reused) file = must(os::open_file("/dev/null", O_RDONLY));
  const auto expect_open = [&] {
    for (const auto& file : reused) EXPECT_NE(fcntl(file.get(), F_GETFD), -1);
  };

  map(Via::instruction, pages(1), plot.bytes().data(), MAP_FIXED);
  const std::uint64_t word = stamp(plot.bytes().data());
  EXPECT_EQ(must(cache.acquire(plot.bytes(), Access::all)).key(), word);
  EXPECT_TRUE(in_child(expect_open));
  ASSERT_OK(checkpoint(Checkpoint::prepare));
  ASSERT_OK(checkpoint(Checkpoint::resume));
  expect_open();
  EXPECT_TRUE(follows_an_unmap(cache, Via::instruction));
}

}  // namespace
}  // namespace pinyard::test
