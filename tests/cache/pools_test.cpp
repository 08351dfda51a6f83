// What a cache does only for the memory of pools.
#include <sys/mman.h>

#include <pinyard/pool.hpp>

#include "cache/fixture.hpp"
#include "os/kernel_version.hpp"
#include "support/child.hpp"

namespace pinyard::test {
namespace {

class PoolEntries : public WithDevice {
 protected:
  Buffer at(std::size_t offset, std::size_t size) {
    return must(pool.extent().slice(offset, size));
  }

  // The default of max_bytes follows RLIMIT_MEMLOCK, which may be below the pool's size.
  static constexpr std::size_t room = 64 * MiB;
  Pool pool = must(Pool::create({.size = 40 * MiB}));
};

TEST_F(PoolEntries, APoolBeyondTheLargestRegistrationGoesInPieces) {
  device->limits = {.max_entry_bytes = 16 * MiB};
  for (const Keep keep : {Keep::cached, Keep::persistent}) {
    auto cache = watched_cache({.max_bytes = room});
    const auto first = hold(cache, pool.extent(), Access::all, {keep});
    EXPECT_EQ(Range::of(first.range()), Range::of(at(0, 16 * MiB)));
    const std::uint64_t pins = device->pins();
    use(cache, pool.extent(), Access::all, {keep});
    for (std::size_t offset = 0; offset + 100'000 < 40 * MiB; offset += 70'000) {
      use(cache, at(offset, 100'000), Access::all);
    }
    EXPECT_EQ(device->pins(), pins);
    EXPECT_LT(cache.stats().bytes, pool.extent().size() + MiB);
    EXPECT_EQ(cache.evict() == 0, keep == Keep::persistent);
  }
}

TEST_F(PoolEntries, APieceThatFailsLeavesNonePinned) {
  device->limits = {.max_entry_bytes = 16 * MiB};
  device->quota = 2;
  auto cache = watched_cache({.max_bytes = room});
  EXPECT_FAILS(cache.acquire(pool.extent(), Access::all, {Keep::persistent}), Errc::exhausted);
  EXPECT_EQ(device->live(), 0U);
}

TEST_F(PoolEntries, WhatWouldNotBeKeptIsStillTooLarge) {
  device->limits = {.max_entry_bytes = 16 * MiB};
  EXPECT_FAILS(watched_cache().acquire(pool.extent(), Access::all, {Keep::while_held}),
               Errc::invalid);
  EXPECT_FAILS(watched_cache({.max_entry_bytes = MiB}).acquire(pool.extent(), Access::all),
               Errc::invalid, "max_entry_bytes");
}

TEST_F(PoolEntries, OutlastAForkWhereTheKernelKeepsPinnedPagesWithTheParent) {
  auto cache = manual_cache({.max_bytes = room});
  use(cache, pool.extent());
  use(cache, pages(0));
  EXPECT_TRUE(in_child([] {}));
  EXPECT_EQ(has(cache, pool.extent()), os::kernel_is_at_least("5.12"));
  EXPECT_FALSE(has(cache, pages(0)));
}

TEST_F(PoolEntries, AloneLieIdleForAnExclusiveRegistrarAndGoBeforeTheirPages) {
  device->limits = {.exclusive = true};
  auto cache = watched_cache();
  const auto memory = map_pages(1);
  use(cache, whole(memory));
  EXPECT_EQ(device->live(), 0U);

  const Buffer first = at(0, page);
  use(cache, first);
  EXPECT_EQ(device->live(), 1U);
  device->on_unpin = [&] { EXPECT_EQ(msync(Range::of(first).pointer(), page, MS_ASYNC), 0); };
  pool.reset();
  EXPECT_EQ(device->live(), 0U);
}

}  // namespace
}  // namespace pinyard::test
