// The application's own memory calls: those that touch no cached page soon cost nothing.
#include <malloc.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <future>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "base/sanitizers.hpp"
#include "support/usage.hpp"
#include "watch/events/areas.hpp"
#include "watch/fixture.hpp"

namespace pinyard::test {
namespace {

// How often the watcher's threads have been woken.
std::size_t watcher_wakeups() {
  std::size_t sum = 0;
  for (const auto& task : std::filesystem::directory_iterator{"/proc/self/task"}) {
    std::ifstream status{task.path() / "status"};
    bool ours = false;
    for (std::string field, value; status >> field && std::getline(status, value);) {
      ours = ours || (field == "Name:" && value.find("pinyard-") != std::string::npos);
      if (ours && field == "voluntary_ctxt_switches:") sum += std::stoul(value);
    }
  }
  return sum;
}

// By the kernel's own account.
bool is_registered(const void* address) {
  std::ifstream areas{"/proc/self/smaps"};
  bool inside = false;
  for (std::string line; std::getline(areas, line);) {
    Range area;
    if (std::sscanf(line.c_str(), "%lx-%lx ", &area.begin, &area.end) == 2) {
      inside = area.contains(reinterpret_cast<std::uintptr_t>(address));
    }
    if (inside && line.starts_with("VmFlags:")) return line.find(" uw") != std::string::npos;
  }
  return false;
}

struct Way {
  const char* name;
  Watch mode;
  Via via;
  friend std::ostream& operator<<(std::ostream& out, const Way& way) { return out << way.name; }
};

class HostCalls : public testing::TestWithParam<Way> {
 protected:
  static constexpr std::size_t rounds = 2000;

  void SetUp() override {
    SKIP_WITHOUT_USERFAULTFD();
    ASSERT_TRUE(caches_afresh(cache, page(100)));
  }

  std::byte* page(std::size_t number) const { return &plot.bytes()[pages(number)]; }
  bool has(std::size_t number) { return bool{cache.find({page(number), 1}, Access::none)}; }
  void empty(std::size_t number) const {
    call(GetParam().via, SYS_madvise, page(number), 1, MADV_DONTNEED);
  }

  template <class Call>
  static void expect_no_waiting(Call each_round) {
    const std::size_t before = watcher_wakeups();
    for (std::size_t round = 0; round < rounds; ++round) each_round(round);
    EXPECT_LT(watcher_wakeups() - before, rounds / 10);
  }

  const Plot plot{pages(200 + 2 * rounds)};
  SnapshotCache cache = snapshot_cache(GetParam().mode);
};

TEST_P(HostCalls, EmptyingOtherPagesOfAMappingWakesNobody) {
  const auto held = must(cache.acquire({page(100), 1}, Access::none));
  const std::size_t mappings = mapping_count();
  const auto empty_from = [&](std::size_t first) {
    expect_no_waiting([&](std::size_t round) { empty(first + 2 * round); });
  };
  auto other = std::async(std::launch::async, empty_from, 102);
  empty_from(101);
  other.get();
  EXPECT_TRUE(has(100));
  EXPECT_FALSE(held.stale());
  EXPECT_LT(mapping_count(), mappings + (under_sanitizer ? 100 : 10));
}

TEST_P(HostCalls, UnmappingOtherPagesOfAMappingWakesNobody) {
  expect_no_waiting(
      [&](std::size_t round) { map(GetParam().via, pages(1), page(101 + 2 * round), MAP_FIXED); });
  EXPECT_TRUE(has(100));
}

TEST_P(HostCalls, NorDoesEmptyingWhatWasCachedOnce) {
  ASSERT_OK(cache.acquire(plot.bytes(), Access::all));
  cache.evict();
  // The watcher learns of an eviction when its janitor next runs, which a busy machine delays.
  ASSERT_TRUE(eventually([&] {
    empty(0);
    return !is_registered(page(2));
  }));
  expect_no_waiting([&](std::size_t round) { empty(2 * round); });
}

TEST_P(HostCalls, HeapTrimsWakeNobody) {
  if (under_sanitizer) GTEST_SKIP() << "malloc is not glibc's";
  const auto trim_above_an_entry = [&] {
    std::vector<std::byte> buffer(pages(2));
    ASSERT_TRUE(caches_afresh(cache, whole_pages_in(buffer.data(), buffer.size()).data()));
    expect_no_waiting([](std::size_t /*round*/) {
      std::array<void*, 8> blocks{};
      for (void*& block : blocks) *static_cast<char*>(block = std::malloc(60'000)) = 1;
      for (void* block : blocks) std::free(block);
    });
  };
  trim_above_an_entry();
  std::async(std::launch::async, trim_above_an_entry).get();
}

TEST_P(HostCalls, PagesThatWereLeftAloneAreWatchedAgainAtTheirNextMiss) {
  std::minstd_rand random{1};
  for (int round = 0; round < 50; ++round) {
    ASSERT_TRUE(eventually([&] {
      empty(150);
      return !is_registered(page(150));
    }));
    const std::size_t number = 101 + random() % 99;
    ASSERT_TRUE(caches_afresh(cache, page(number)));
    call(Via::instruction, SYS_madvise, page(number), 1, MADV_DONTNEED);
    ASSERT_FALSE(has(number));
    ASSERT_TRUE(has(100));
  }
  call(Via::instruction, SYS_madvise, page(100), 1, MADV_DONTNEED);
  EXPECT_FALSE(has(100));
}

TEST_P(HostCalls, NoLossIsMissedWhileAnotherThreadEmptiesPagesBeside) {
  const std::jthread neighbour{[&](const std::stop_token& stop) {
    for (std::size_t round = 0; !stop.stop_requested(); ++round) empty(2 * (round % 20) + 1);
  }};
  for (std::size_t round = 0; round < rounds; ++round) {
    std::byte* const own = page(2 * (round % 20));
    const std::uint64_t word = stamp(own);
    ASSERT_EQ(must(cache.acquire({own, 1}, Access::none)).key(), word);
    call(Via::instruction, SYS_madvise, own, 1, MADV_DONTNEED);
  }
}

TEST_P(HostCalls, TheLastCacheLeavesTheMappingAsItFoundIt) {
  auto other = snapshot_cache();
  for (int round = 0; round < 100; ++round) empty(150);
  cache.reset();
  EXPECT_TRUE(is_registered(page(100)));
  ASSERT_OK(other.close());
  EXPECT_FALSE(is_registered(page(100)));
  const Range whole = Range::of(plot.bytes());
  EXPECT_EQ(watch::AreaScan{}.containing(whole.begin).value().range, whole);
  cache = snapshot_cache(GetParam().mode);
  EXPECT_TRUE(follows_an_unmap(cache, Via::instruction));
}

TEST_P(HostCalls, AMappingThatWasEmptiedInPartCanStillMove) {
  const bool hooked = GetParam().via == Via::libc && GetParam().mode == Watch::automatic;
  for (int round = 0; round < (hooked && hooks_can_run() ? 100 : 1); ++round) empty(150);
  const Plot target{plot.bytes().size()};
  const long size = std::ssize(plot.bytes());
  EXPECT_GT(call(GetParam().via, SYS_mremap, page(0), size, size, MREMAP_MAYMOVE | MREMAP_FIXED,
                 reinterpret_cast<long>(target.bytes().data())),
            0);
  EXPECT_FALSE(has(100));
  refill(plot.bytes());
}

INSTANTIATE_TEST_SUITE_P(Ways, HostCalls,
                         testing::Values(Way{"libc", Watch::automatic, Via::libc},
                                         Way{"raw", Watch::automatic, Via::instruction},
                                         Way{"strict", Watch::strict, Via::libc}),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace pinyard::test
