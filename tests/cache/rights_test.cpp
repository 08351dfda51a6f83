// What a peer can do with a key: no more than its request said.
#include <pinyard/pool.hpp>

#include "cache/fixture.hpp"

namespace pinyard::test {
namespace {

constexpr Access remote = Access::remote_read | Access::remote_write | Access::remote_atomic;

class Rights : public WithDevice {
 protected:
  Access given_by(std::uint64_t key) { return device->request_of(key).access & remote; }

  template <class Visit>
  static void for_each_access(Visit visit) {
    for (std::uint32_t bits = 0; bits <= static_cast<std::uint32_t>(Access::all); ++bits) {
      visit(static_cast<Access>(bits));
    }
  }
};

TEST_F(Rights, NoEarlierRequestAddsARemoteRightToAKey) {
  for (const Keep keep : {Keep::cached, Keep::persistent, Keep::while_held}) {
    for (const Buffer later : {pages(1), pages(0, 4), pages(3, 3), pages(0, 6)}) {
      for_each_access([&](Access first) {
        for_each_access([&](Access second) {
          auto cache = manual_cache();
          const auto earlier = hold(cache, pages(0, 4), first, {keep});
          if (const auto found = cache.find(later, second)) {
            EXPECT_EQ(given_by(found.key()), second & remote);
          }
          for (int pass = 0; pass < 3; ++pass) {
            EXPECT_EQ(given_by(use(cache, later, second)), second & remote);
            EXPECT_EQ(given_by(use(cache, pages(0, 4), first, {keep})), first & remote);
          }
          EXPECT_LE(cache.stats().misses, 2U);
        });
      });
    }
  }
}

TEST_F(Rights, APoolsKeyServesOnlyBlocksThatAskForAllItsRemoteRights) {
  auto cache = watched_cache();
  Pool pool = must(Pool::create({.size = 2 * MiB}));
  const auto extent = use(cache, pool.extent(), Access::all, {Keep::persistent});
  const Block block = must(pool.allocate(page, page));
  EXPECT_EQ(use(cache, block.buffer(), remote), extent);
  const auto held = hold(cache, block.buffer(), Access::remote_read);
  EXPECT_EQ(given_by(held.key()), Access::remote_read);
  EXPECT_EQ(Range::of(held.range()), Range::of(block.buffer()));
}

TEST_F(Rights, BypassGivesAPeerOnlyTheBytesAskedFor) {
  auto cache = manual_cache();
  const Buffer bytes = must(pages(0, 2).slice(100, page));
  auto held = hold(cache, bytes, Access::remote_write, {Keep::bypass});
  EXPECT_EQ(Range::of(device->request_of(held.key()).range), Range::of(bytes));
  pages_lost(Range::of(pages(0)).pointer(), 1);
  EXPECT_TRUE(held.stale());
  held = hold(cache, bytes, Access::local_write, {Keep::bypass});
  EXPECT_EQ(Range::of(held.range()), Range::of(pages(0, 2)));
}

TEST_F(Rights, OneEntryServesAllWhereNoPeerCanUseItsKey) {
  device->limits.local_only = true;
  auto cache = manual_cache();
  const auto key = use(cache, pages(0), Access::all);
  for_each_access([&](Access access) { EXPECT_EQ(use(cache, pages(0), access), key); });
}

}  // namespace
}  // namespace pinyard::test
