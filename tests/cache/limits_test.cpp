// Limits, shortage and bad input.
#include <stdexcept>
#include <vector>

#include <pinyard/process.hpp>

#include "cache/fixture.hpp"
#include "support/child.hpp"
#include "support/restrictions.hpp"

namespace pinyard::test {
namespace {

using Limits = WithDevice;

TEST_F(Limits, EntriesAreEvictedBeforeThePinAndNeverWhileHeld) {
  auto cache = manual_cache({.max_entries = 2});
  for (std::size_t i = 0; i < 5; ++i) use(cache, pages(i));
  EXPECT_EQ(cache.stats().evictions, 3U);
  auto first = hold_by_hit(cache, pages(0));
  const auto second = hold(cache, pages(1));
  EXPECT_FAILS(cache.acquire(pages(2), Access::none), Errc::exhausted, "CacheOptions::max_entries");
  first.reset();
  EXPECT_OK(cache.acquire(pages(2), Access::none));
  EXPECT_EQ(device->peak(), 2U);
}

TEST_F(Limits, BytesAreCountedInWholePages) {
  auto cache = manual_cache({.max_bytes = 4 * page});
  const auto straddling = [](std::size_t n) { return must(pages(n, 2).slice(page - 1, 2)); };
  use(cache, pages(20));
  EXPECT_FAILS(cache.acquire(pages(10, 5), Access::none), Errc::exhausted, "max_bytes");
  EXPECT_TRUE(has(cache, pages(20))) << "a hopeless request must evict nothing";
  const auto first = hold(cache, straddling(0));
  const auto second = hold(cache, straddling(2));
  EXPECT_FAILS(cache.acquire(pages(9), Access::none), Errc::exhausted, "CacheOptions::max_bytes");
}

TEST_F(Limits, ARequestOverTheSizeCapIsRefusedAndMergingStaysBelowIt) {
  device->limits.max_entry_bytes = GiB;
  auto cache = manual_cache({.max_bytes = SIZE_MAX});
  const std::size_t cap = GiB / page;
  EXPECT_FAILS(cache.acquire(pages(0, cap + 1), Access::none), Errc::invalid, "1 GiB");
  EXPECT_FAILS(cache.acquire(must(pages(0, cap + 1).slice(1, GiB)), Access::none), Errc::invalid);
  EXPECT_EQ(device->pins(), 0U);
  use(cache, pages(0, cap));
  EXPECT_EQ(hold(cache, pages(1, cap)).range().size(), GiB);
}

TEST_F(Limits, ARegistrarsQuotaMakesTheCacheEvictAndRetry) {
  device->quota = 50;
  auto cache = manual_cache();
  for (std::size_t i = 0; i < 100'000; ++i) ASSERT_OK(cache.acquire(pages(i), Access::none));
  std::vector<DeviceHold> held;
  for (std::size_t i = 0; i < 50; ++i) held.push_back(hold(cache, pages(i)));
  EXPECT_FAILS(cache.acquire(pages(50), Access::none), Errc::exhausted, "quota");
  EXPECT_EQ(cache.stats().entries, 50U);
}

TEST_F(Limits, CachesOfOneNameEvictForEachOther) {
  device->quota = 1;
  auto first = manual_cache({.name = "nic"});
  auto second = manual_cache({.name = "nic"});
  auto stranger = manual_cache({.name = "disk"});
  use(first, pages(0));
  EXPECT_FAILS(stranger.acquire(pages(1), Access::none), Errc::exhausted);
  EXPECT_OK(second.acquire(pages(1), Access::none));
  EXPECT_EQ(first.stats().evictions, 1U);
}

TEST_F(Limits, DefaultsAreFinite) {
  auto cache = must(make_cache(FreeRegistrar{}, {.watch = Watch::manual}));
  for (std::size_t i = 0; i < 140'000; ++i) use(cache, pages(i));
  EXPECT_LE(cache.stats().entries, 131'072U);
  const std::size_t huge = 16384 * GiB / page;
  use(cache, pages(huge, huge));
  use(cache, pages(0));
  EXPECT_EQ(cache.stats().bytes, page);
}

TEST_F(Limits, DefaultsRespectMemlockButRefuseNothing) {
  EXPECT_TRUE(in_child([&] {
    limit_memlock(64 * page);
    auto cache = manual_cache();
    for (std::size_t i = 0; i < 200; ++i) use(cache, pages(i));
    EXPECT_GT(device->peak(), 32U);
    EXPECT_LT(device->peak(), 64U);
    std::vector<DeviceHold> held;
    for (std::size_t i = 0; i < 200; ++i) held.push_back(hold(cache, pages(i)));
  }));
}

TEST_F(Limits, SettingsReplaceTheDefaultsButNotTheOptions) {
  EXPECT_TRUE(in_child([&] {
    ASSERT_OK(configure("cache.max_entries=3"));
    auto by_setting = manual_cache();
    auto by_option = manual_cache({.max_entries = 5});
    ASSERT_OK(configure("cache.max_bytes=" + std::to_string(2 * page)));
    auto by_bytes = manual_cache();
    for (auto* cache : {&by_setting, &by_option, &by_bytes}) {
      for (std::size_t i = 0; i < 9; ++i) use(*cache, pages(i));
    }
    EXPECT_EQ(by_setting.stats().entries, 3U);
    EXPECT_EQ(by_option.stats().entries, 5U);
    EXPECT_EQ(by_bytes.stats().entries, 2U);
  }));
}

using BadInput = WithDevice;

TEST_F(BadInput, IsNamedAndChangesNothing) {
  auto cache = manual_cache();
  const Buffer cached = pages(0);
  const auto at = [](std::uintptr_t address, std::size_t size) {
    return Buffer(Memory::host, address, size);
  };
  const Buffer read_only(static_cast<const void*>(Range::of(cached).pointer()), 1);
  use(cache, cached, Access::all);
  use(cache, cached, Access::all);
  const auto refused = [&](Buffer buffer, Access access = Access::none, Keep keep = Keep::cached) {
    EXPECT_FALSE(cache.find(buffer, access, {keep}));
    return cache.acquire(buffer, access, {keep});
  };

  EXPECT_FAILS(refused(at(0, 10)), Errc::invalid, "null");
  EXPECT_FAILS(refused(at(cached.address(), 0)), Errc::invalid, "size is 0");
  EXPECT_FAILS(refused(at(cached.address() + 1, SIZE_MAX)), Errc::invalid, "wraps");
  EXPECT_FAILS(refused(at(UINTPTR_MAX - 9, 5)), Errc::invalid, "wraps");
  EXPECT_FAILS(refused(cached, static_cast<Access>(16)), Errc::invalid, "Access");
  EXPECT_FAILS(refused(cached, Access::none, static_cast<Keep>(7)), Errc::invalid, "Keep");
  EXPECT_FAILS(refused({static_cast<Memory>(16), cached.address(), 1}), Errc::invalid, "Memory");
  EXPECT_FAILS(refused(read_only, Access::remote_write), Errc::denied, "read-only");
  cache.invalidate(at(cached.address(), 0));

  EXPECT_TRUE(has(cache, cached, Access::all));
  EXPECT_EQ(device->pins(), 1U);
  EXPECT_EQ(cache.stats().hits, 2U);
  EXPECT_OK(cache.acquire(read_only, Access::remote_read));
}

TEST_F(BadInput, OptionsAreChecked) {
  const std::string name(256, 'n');
  EXPECT_FAILS(make_cache(FreeRegistrar{}, {.name = name}), Errc::invalid, "255");
  EXPECT_FAILS(make_cache(FreeRegistrar{}, {.watch = static_cast<Watch>(9)}), Errc::invalid);
}

TEST_F(BadInput, ARegistrarsErrorKeepsItsCodesAndGainsTheRange) {
  auto cache = manual_cache();
  use(cache, pages(5));
  device->on_pin = [](const PinRequest&) -> Result<void> { return Error(Errc::denied, "no", 77); };
  const auto refused = cache.acquire(pages(0), Access::none);
  ASSERT_FAILS(refused, Errc::denied, "at 0x40000000000: no");
  EXPECT_EQ(refused.error().native(), 77);
  device->on_pin = [](const PinRequest&) -> Result<void> { throw std::runtime_error("oops"); };
  EXPECT_FAILS(cache.acquire(pages(0), Access::none), Errc::system, "oops");
  EXPECT_EQ(cache.stats().entries, 1U);
  EXPECT_OK(cache.close());
}

TEST_F(BadInput, AnEmptyCacheAnswersEveryCall) {
  auto moved = manual_cache();
  const DeviceCache owner = std::move(moved);
  DeviceCache& cache = moved;  // NOLINT(bugprone-use-after-move): that is the test
  EXPECT_TRUE(owner && !cache);
  EXPECT_FAILS(cache.acquire(pages(0), Access::none), Errc::invalid, "empty");
  EXPECT_FALSE(has(cache, pages(0)));
  cache.invalidate(pages(0));
  EXPECT_EQ(cache.evict() + cache.stats().entries, 0U);
  EXPECT_OK(cache.close());
}

}  // namespace
}  // namespace pinyard::test
