// What a cache finds, keeps and drops.
#include <rapidcheck.h>

#include <array>
#include <thread>
#include <vector>

#include <pinyard/pool.hpp>

#include "cache/fixture.hpp"
#include "support/child.hpp"
#include "support/usage.hpp"

namespace pinyard::test {
namespace {

using Lookups = WithDevice;

TEST_F(Lookups, RegisterWholePagesOnceAndCountExactly) {
  auto cache = manual_cache();
  const Buffer odd = must(pages(0, 3).slice(page - 1, 2));
  EXPECT_FALSE(has(cache, odd));
  const auto first = hold(cache, odd, Access::local_write);
  EXPECT_EQ(Range::of(first.range()), Range::of(pages(0, 2)));
  EXPECT_EQ(first.access(), Access::local_write);
  for (int i = 0; i < 1000; ++i) ASSERT_EQ(use(cache, pages(i % 2)), first.key());
  EXPECT_TRUE(has(cache, pages(0, 2)));
  EXPECT_FALSE(has(cache, pages(1, 2)));

  const CacheStats stats = cache.stats();
  EXPECT_EQ(stats.hits, 1001U);
  EXPECT_EQ(stats.misses, 1U);
  EXPECT_EQ(stats.entries, 1U);
  EXPECT_EQ(stats.bytes, 2 * page);
}

TEST_F(Lookups, OrderingTagAndKindOfMemoryMustBeEqual) {
  auto cache = manual_cache();
  const std::array<AcquireOptions, 4> kinds{
      {{}, {.relaxed_ordering = true}, {.tag = 1}, {.tag = UINT32_MAX}}};
  for (int pass = 0; pass < 2; ++pass) {
    for (const AcquireOptions& kind : kinds) {
      const PinRequest request = device->request_of(use(cache, pages(0), Access::none, kind));
      EXPECT_EQ(request.strong_ordering, !kind.relaxed_ordering);
      EXPECT_EQ(request.tag, kind.tag);
    }
    EXPECT_EQ(hold(cache, {Memory::mmio, pages(0).address(), 1}).range().memory(), Memory::mmio);
  }
  EXPECT_EQ(use(cache, pages(0), Access::none, {.strong_ordering = true, .relaxed_ordering = true}),
            use(cache, pages(0)));
  EXPECT_EQ(device->pins(), 5U);
  cache.invalidate(pages(0));
  EXPECT_EQ(device->live(), 0U);
}

TEST_F(Lookups, LocalWriteUpgradesTheEntryWhileTheOldOneIsHeld) {
  auto cache = manual_cache();
  use(cache, pages(0), Access::remote_read);
  auto old = hold(cache, pages(0), Access::remote_read);
  const auto upgraded = hold(cache, pages(0), Access::remote_read | Access::local_write);
  EXPECT_EQ(upgraded.access(), Access::remote_read | Access::local_write);
  EXPECT_EQ(use(cache, pages(0), Access::remote_read), upgraded.key());
  EXPECT_TRUE(device->is_pinned(old.key()));
  EXPECT_FALSE(old.stale());
  cache.invalidate(pages(0));
  EXPECT_TRUE(old.stale());
  old.reset();
  EXPECT_EQ(device->live(), 1U);
}

TEST_F(Lookups, PoolMemoryIsCachedAndGoesWithItsPool) {
  auto pool = must(Pool::create({.size = 4 * MiB, .shared = true}));
  auto cache = watched_cache();
  const auto extent = use(cache, pool.extent());
  EXPECT_EQ(use(cache, must(pool.allocate(100)).buffer()), extent);
  pool.reset();
  EXPECT_TRUE(eventually([&] { return device->live() == 0; }));
}

TEST_F(Lookups, KeysMayBeLargeAlignedAndOwning) {
  struct Registrar {
    struct alignas(256) Key {
      std::shared_ptr<int> owned;
      std::array<char, 1000> filler{};
    };
    Result<Key> pin(const PinRequest& /*request*/) const { return Key{token}; }
    void unpin(const Key& /*key*/) const {}
    std::shared_ptr<int> token;
  };
  const auto token = std::make_shared<int>();
  auto cache = must(make_cache(Registrar{token}, {.watch = Watch::manual}));
  for (std::size_t i = 0; i < 20; ++i) {
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(&hold(cache, pages(i)).key()) % 256, 0U);
  }
  EXPECT_EQ(token.use_count(), 22);
  EXPECT_OK(cache.close());
  EXPECT_EQ(token.use_count(), 1);
}

using Keeping = WithDevice;

TEST_F(Keeping, PersistentEntriesAreNeverEvictedButDoGoStale) {
  auto cache = manual_cache();
  use(cache, pages(0), Access::none, {Keep::persistent});
  const auto promoted = use(cache, pages(1));
  EXPECT_EQ(use(cache, pages(1), Access::none, {Keep::persistent}), promoted);
  use(cache, pages(0, 3));
  EXPECT_EQ(cache.evict(), 3 * page);
  EXPECT_EQ(device->live(), 2U);
  cache.invalidate(pages(0, 2));
  EXPECT_EQ(device->live(), 0U);
}

TEST_F(Keeping, WhileHeldIsSharedAndEndsWithItsLastHolder) {
  auto cache = manual_cache();
  auto first = hold(cache, pages(0), Access::none, {Keep::while_held});
  auto second = hold(cache, pages(0), Access::none, {Keep::while_held});
  EXPECT_EQ(first.key(), second.key());
  EXPECT_TRUE(has(cache, pages(0)));
  first.reset();
  EXPECT_EQ(device->live(), 1U);
  second.reset();
  EXPECT_EQ(device->live(), 0U);
}

TEST_F(Keeping, ACachedRequestProlongsAWhileHeldEntry) {
  auto cache = manual_cache();
  auto brief = hold(cache, pages(0), Access::none, {Keep::while_held});
  EXPECT_EQ(use(cache, pages(0)), brief.key());
  brief.reset();
  EXPECT_EQ(cache.evict(), page);
}

TEST_F(Keeping, BypassIsPrivateAndExact) {
  auto cache = manual_cache();
  use(cache, pages(0, 4));
  auto own = hold(cache, pages(3, 2), Access::none, {Keep::bypass});
  EXPECT_EQ(Range::of(own.range()), Range::of(pages(3, 2)));
  EXPECT_FALSE(has(cache, pages(4)));
  use(cache, pages(0), Access::none, {Keep::bypass});
  EXPECT_EQ(device->pins(), 3U);
  pages_lost(Range::of(pages(4)).pointer(), 1);
  EXPECT_TRUE(own.stale());
  own.reset();
  EXPECT_EQ(device->live(), 1U);
}

TEST_F(Keeping, AnExclusiveRegistrarGetsExactBytesAndAClearWay) {
  device->limits = {.exclusive = true};
  auto cache = manual_cache();
  const auto bytes = [](std::size_t offset, std::size_t size) {
    return must(pages(0).slice(offset, size));
  };
  use(cache, bytes(0, 100));
  use(cache, bytes(200, 100));
  EXPECT_EQ(Range::of(hold(cache, bytes(50, 100)).range()), Range::of(bytes(50, 100)));
  EXPECT_EQ(device->peak(), 2U);
  EXPECT_TRUE(has(cache, bytes(200, 100)));
}

TEST_F(Keeping, ARegistrarCanForbidIdleEntries) {
  device->limits = {.keep_idle = false};
  auto cache = manual_cache();
  use(cache, pages(0));
  EXPECT_EQ(device->live(), 0U);
}

using Dropping = WithDevice;

TEST_F(Dropping, EvictTakesTheColdestIdleEntries) {
  auto cache = manual_cache();
  const auto held = hold_by_hit(cache, pages(9));
  for (std::size_t i = 0; i < 4; ++i) use(cache, pages(i));
  use(cache, pages(0));
  EXPECT_EQ(cache.evict(0), 0U);
  EXPECT_EQ(cache.evict(page + 1), 2 * page);
  EXPECT_TRUE(has(cache, pages(0)) && has(cache, pages(3)));
  EXPECT_EQ(cache.evict(), 2 * page);
  EXPECT_TRUE(device->is_pinned(held.key()));
  EXPECT_EQ(cache.stats().evictions, 4U);
}

TEST_F(Dropping, AHeldEntryTurnsStaleAndGoesAtItsRelease) {
  auto cache = manual_cache();
  auto held = hold_by_hit(cache, pages(0, 2));
  use(cache, pages(2));
  cache.invalidate(must(pages(1).slice(page - 1, 1)));
  EXPECT_TRUE(held.stale());
  EXPECT_TRUE(has(cache, pages(2)));
  const auto old_key = held.key();
  EXPECT_NE(use(cache, pages(0, 2)), old_key);
  EXPECT_TRUE(device->is_pinned(old_key));
  held.reset();
  EXPECT_FALSE(device->is_pinned(old_key));
  EXPECT_EQ(cache.stats().invalidations, 1U);
}

TEST_F(Dropping, PagesLostDuringThePinAreRegisteredAgain) {
  auto cache = manual_cache();
  device->on_pin = [&](const PinRequest& request) {
    if (device->pins() == 0) pages_lost(Range::of(request.range).pointer(), 1);
    return Result<void>();
  };
  use(cache, pages(0));
  EXPECT_EQ(use(cache, pages(0)), 2U);
  cache.stats();
  EXPECT_TRUE(eventually([&] { return device->live() == 1; }));
}

// After its first pin, a cache serves a miss that overlaps nothing by a shorter way.
TEST_F(Dropping, ALaterMissIsRetriedAndCountedLikeTheFirst) {
  auto cache = manual_cache();
  use(cache, pages(0));
  device->on_pin = [&](const PinRequest& request) -> Result<void> {
    if (request.range.address() == pages(9).address()) return Error(Errc::denied, "not that one");
    if (device->pins() == 1) cache.invalidate(request.range);
    return {};
  };
  EXPECT_FALSE(hold(cache, pages(1)).stale());
  EXPECT_EQ(device->pins(), 3U);
  EXPECT_FAILS(cache.acquire(pages(9), Access::none), Errc::denied, "not that one");
  device->quota = 2;
  EXPECT_OK(cache.acquire(pages(2), Access::none));
  const CacheStats stats = cache.stats();
  EXPECT_EQ(stats.misses, 4U);
  EXPECT_EQ(stats.evictions, 1U);
  EXPECT_EQ(stats.entries, device->live());
}

TEST_F(Dropping, TheLaterOfTwoRacingMissesSupersedesTheEarlier) {
  auto cache = manual_cache();
  use(cache, pages(9));
  bool raced = false;
  device->on_pin = [&](const PinRequest& /*request*/) {
    if (!std::exchange(raced, true)) std::jthread([&] { use(cache, pages(0)); }).join();
    return Result<void>();
  };
  const auto later = use(cache, pages(0, 2));
  EXPECT_EQ(use(cache, pages(0)), later);
  EXPECT_EQ(device->live(), 2U);
}

TEST_F(Dropping, PagesThatKeepGoingYieldAStaleRegistration) {
  auto cache = manual_cache();
  device->on_pin = [&](const PinRequest& request) {
    cache.invalidate(request.range);
    return Result<void>();
  };
  EXPECT_TRUE(hold(cache, pages(0)).stale());
  EXPECT_EQ(device->live(), 0U);
}

TEST_F(Dropping, PagesLostReachesEveryCache) {
  std::vector<DeviceCache> caches(200);
  for (auto& cache : caches) use(cache = manual_cache(), pages(0));
  pages_lost(Range::of(pages(0)).pointer(), 1);
  for (auto& cache : caches) EXPECT_FALSE(has(cache, pages(0)));
  EXPECT_TRUE(eventually([&] { return device->live() == 0; }));
}

TEST_F(Dropping, ARegistrarCanKeepUnpinsOffTheLibrarysThread) {
  device->limits.unpin_in_background = false;
  device->on_unpin = [own = std::this_thread::get_id()] {
    EXPECT_EQ(std::this_thread::get_id(), own);
  };
  const auto witness = std::make_shared<DeviceDouble>();
  auto cache = manual_cache();
  auto other = must(make_cache(DeviceRegistrar{witness}, {.watch = Watch::manual}));
  use(cache, pages(0));
  use(other, pages(0));
  pages_lost(Range::of(pages(0)).pointer(), 1);
  EXPECT_TRUE(eventually([&] { return witness->live() == 0; }));
  EXPECT_EQ(device->live(), 1U);
  use(cache, pages(1));
  EXPECT_EQ(device->peak(), 1U);
}

TEST_F(Dropping, UnpinsThatWaitForTheProgramAreDoneByItsNextCallOfAnyKind) {
  device->limits.unpin_in_background = false;
  auto cache = manual_cache();
  auto other = manual_cache();
  const auto hot = hold_by_hit(cache, pages(0));
  const std::vector<std::function<void()>> calls{
      [&] { use(cache, pages(0)); },     [&] { has(cache, pages(0)); },
      [&] { has(cache, pages(5)); },     [&] { cache.invalidate(pages(5)); },
      [&] { cache.evict(0); },           [&] { cache.stats(); },
      [&] { EXPECT_FALSE(hot.stale()); }};
  for (const auto& call : calls) {
    for (const bool delivered : {false, true}) {
      use(cache, pages(1));
      pages_lost(Range::of(pages(1)).pointer(), 1);
      if (delivered) other.stats();
      call();
      EXPECT_EQ(device->live(), 1U) << &call - calls.data() << ' ' << delivered;
    }
  }
}

using Merging = WithDevice;

TEST_F(Merging, JoinsOverlapsButNotNeighbours) {
  auto cache = manual_cache();
  use(cache, pages(0, 2), Access::remote_read);
  use(cache, pages(3, 2), Access::remote_read);
  use(cache, pages(5), Access::remote_read);
  const auto joined = hold(cache, pages(1, 3), Access::remote_read);
  EXPECT_EQ(Range::of(joined.range()), Range::of(pages(0, 5)));
  EXPECT_EQ(device->live(), 2U);
}

TEST_F(Merging, FallsBackWhenTheUnionIsRefused) {
  auto cache = manual_cache();
  use(cache, pages(0, 2));
  device->on_pin = [](const PinRequest& request) -> Result<void> {
    if (request.range.address() == pages(0).address()) return Error(Errc::invalid, "read-only");
    return {};
  };
  EXPECT_EQ(hold(cache, pages(1, 2), Access::local_write).range().size(), 2 * page);
  EXPECT_TRUE(has(cache, pages(0, 2)));
}

TEST_F(Merging, ASlidingWindowEndsInFewEntriesAtLinearCost) {
  constexpr std::size_t steps = 4096;
  for (const std::size_t window : {2, 16}) {
    device = std::make_shared<DeviceDouble>();
    auto cache = manual_cache({.max_bytes = SIZE_MAX});
    for (std::size_t i = 0; i < steps; ++i) use(cache, pages(i, window));
    EXPECT_LE(cache.stats().entries, 16U);
    // Merging with everything would register steps / 2 pages at each step.
    EXPECT_LE(device->bytes_pinned(), steps * (2 * window + 12) * page);
    const auto pins = device->pins();
    for (std::size_t i = 0; i < steps; ++i) use(cache, pages(i, window));
    EXPECT_EQ(device->pins(), pins);
  }
}

TEST_F(Merging, AdjacentPagesAreEachRegisteredOnce) {
  auto cache = manual_cache({.max_bytes = SIZE_MAX});
  for (std::size_t i = 0; i < 2000; ++i) use(cache, pages(i % 1000));
  EXPECT_EQ(device->bytes_pinned(), 1000 * page);
}

// The model knows, for each page, when it was last lost and which rights were asked for since.
class PageModel {
 public:
  static constexpr std::size_t size = 24;

  void ask(Buffer buffer, Access access) {
    each_page(buffer, [&](Page& each) { each.asked = each.asked | access; });
  }
  void lose(Buffer buffer, std::uint64_t pins_so_far) {
    each_page(buffer, [&](Page& each) { each = {Access::none, pins_so_far}; });
  }
  bool is_outdated(const DeviceHold& held) {
    bool outdated = false;
    each_page(held.range(), [&](Page& each) { outdated |= held.key() <= each.lost_after_pin; });
    return outdated;
  }
  bool opens_too_much(const DeviceHold& held) {
    bool wide = false;
    each_page(held.range(), [&](Page& each) {
      wide |= !allows(each.asked | Access::local_write, held.access());
    });
    return wide;
  }

 private:
  struct Page {
    Access asked = Access::none;
    std::uint64_t lost_after_pin = 0;
  };

  template <class Visit>
  void each_page(Buffer buffer, Visit visit) {
    const std::size_t first = (buffer.address() - pages(0).address()) / page;
    for (std::size_t i = 0; i < buffer.size() / page; ++i) visit(pages_.at(first + i));
  }

  std::array<Page, size> pages_;
};

std::size_t below(std::size_t bound) {
  return *rc::gen::resize(100, rc::gen::inRange<std::size_t>(0, bound));
}

TEST_F(Merging, AnyHistoryKeepsThePromises) {
  EXPECT_TRUE(rc::check([&] {
    device = std::make_shared<DeviceDouble>();
    auto cache = manual_cache({.max_entries = 12, .max_entry_bytes = 8 * page});
    PageModel model;
    std::array<DeviceHold, 4> held;
    for (int step = 0; step < 80; ++step) {
      const Buffer buffer = pages(below(PageModel::size - 4), 1 + below(4));
      if (below(8) == 0) {
        cache.invalidate(buffer);
        model.lose(buffer, device->pins());
      } else {
        const auto access = static_cast<Access>(below(16));
        const Keep keep = *rc::gen::element(Keep::cached, Keep::cached, Keep::cached,
                                            Keep::while_held, Keep::bypass);
        model.ask(buffer, access);
        const DeviceHold& got = held[below(held.size())] = hold(cache, buffer, access, {keep});
        RC_ASSERT(Range::of(got.range()).contains(Range::of(buffer)));
        RC_ASSERT(got.range().size() <= 8 * page && allows(got.access(), access));
        RC_ASSERT(!model.is_outdated(got) && !model.opens_too_much(got));
        RC_ASSERT(allows(access | Access::local_write, device->request_of(got.key()).access));
      }
      for (const DeviceHold& each : held) {
        if (!each) continue;
        RC_ASSERT(device->is_pinned(each.key()) && each.stale() == model.is_outdated(each));
      }
      RC_ASSERT(cache.stats().entries == device->live());
    }
    held = {};
    RC_ASSERT(cache.close() && device->live() == 0U && device->peak() <= 12U);
  }));
}

}  // namespace
}  // namespace pinyard::test
