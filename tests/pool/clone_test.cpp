// Blocks with many holders.
#include <csignal>
#include <thread>

#include "pool/alloc/core.hpp"
#include "pool/fixtures.hpp"
#include "pool/member/pool_lock.hpp"

namespace pinyard::test {
namespace {

class Clone : public testing::TestWithParam<std::size_t> {
 protected:
  // Takes all the room that there is, and overwrites it.
  void overwrite_free_blocks() {
    std::vector<Block> blocks;
    while (auto block = pool.allocate(size)) stamp(blocks.emplace_back(std::move(*block)), 0);
  }

  const std::size_t size = GetParam();
  Pool pool = shared_pool(8 * MiB);
};
INSTANTIATE_TEST_SUITE_P(OfSize, Clone, testing::Values(1000, 64 * KiB, MiB + 5));

TEST_P(Clone, KeepsTheBytesUntilTheLastReferenceEnds) {
  for (const std::size_t last : {0, 1, 2}) {
    std::array<Block, 3> all{stamped(pool, 7, size)};
    all[1] = must(all[0].clone());
    all[2] = must(all[1].clone());
    for (std::size_t index = 0; index < all.size(); ++index) {
      EXPECT_EQ(Range::of(all[index].buffer()), Range::of(all[last].buffer()));
      if (index != last) all[index].reset();
    }
    overwrite_free_blocks();
    EXPECT_EQ(stamp_of(all[last]), 7U);
    EXPECT_EQ(pool.stats().used, size);
    EXPECT_OK(pool.check());
    all[last].reset();
    EXPECT_TRUE(is_whole(pool));
  }
}

TEST_P(Clone, TravelsByChannelAndByTicketAndCountsOnce) {
  Pool other = attach_to(pool);
  Block original = stamped(pool, 7, size);
  const Ticket ticket = must(must(original.clone()).give());
  must(must(pool.sender("frames")).send(original, no_wait));
  EXPECT_EQ(pool.stats().used, size);
  EXPECT_EQ(pool.stats().in_transit, size);
  EXPECT_OK(pool.check());
  Block received = must(must(other.receiver("frames")).receive(no_wait));
  EXPECT_EQ(received.buffer().size(), size);
  received.reset();
  overwrite_free_blocks();
  EXPECT_EQ(stamp_of(must(other.take(ticket))), 7U);
  EXPECT_FAILS(other.take(ticket), Errc::stale);
  EXPECT_TRUE(is_whole(pool));
}

TEST_P(Clone, GoesWithItsHolder) {
  Child holder{[&](Link& link) {
    Pool own = attach_to(pool);
    const Block shared = stamped(own, 7, size);
    link.send_value(must(must(shared.clone()).give()));
    const std::array alone{must(must(own.allocate(300)).clone())};
    link.signal();
    link.await();
  }};
  Block survivor = must(pool.take(holder.link().receive_value<Ticket>()));
  holder.link().await();
  holder.kill();
  EXPECT_EQ(must(pool.reclaim()), 300U);
  overwrite_free_blocks();
  EXPECT_EQ(stamp_of(survivor), 7U);
  survivor.reset();
  EXPECT_TRUE(is_whole(pool));
}

TEST_P(Clone, CannotBeResizedWhileThereAreOthers) {
  Block original = stamped(pool, 7, size);
  Block clone = must(original.clone());
  EXPECT_FAILS(original.resize(2 * size), Errc::busy, "clones");
  EXPECT_FAILS(clone.resize(8), Errc::busy);
  EXPECT_EQ(clone.buffer().size(), size);
  original.reset();
  ASSERT_OK(clone.resize(2 * size));
  EXPECT_EQ(stamp_of(clone), 7U);
  EXPECT_EQ(pool.stats().used, 2 * size);
  clone.reset();
  EXPECT_TRUE(is_whole(pool));
}

TEST_P(Clone, IsAdoptedOnceForEachRelease) {
  Block original = stamped(pool, 7, size);
  const std::uintptr_t address = must(original.clone()).release().address();
  must(original.clone()).release();
  for (int count = 0; count < 2; ++count) EXPECT_EQ(stamp_of(must(pool.adopt(address))), 7U);
  EXPECT_FAILS(pool.adopt(address), Errc::invalid, "adopted already");
  original.reset();
  EXPECT_TRUE(is_whole(pool));
}

TEST_P(Clone, EndsWithoutTheLock) {
  Block original = stamped(pool, 7, size);
  Block clone = must(original.clone());
  {
    pool::PoolLock lock{core_of(pool).membership()};
    must(lock.acquire());
    original.reset();
    clone.reset();
  }
  EXPECT_TRUE(is_whole(pool));
}

TEST(Clones, NeedNoRoomInThePoolAndHaveALimit) {
  Pool pool = shared_pool(MiB);
  Block all = must(pool.allocate(MiB));
  std::vector<Block> clones;
  while (auto clone = all.clone()) clones.push_back(std::move(*clone));
  EXPECT_EQ(clones.size(), 8191U);
  EXPECT_FAILS(all.clone(), Errc::exhausted, "8192 references");
  clones.clear();
  EXPECT_OK(all.clone());
  EXPECT_FAILS(Block{}.clone(), Errc::invalid, "empty");
  EXPECT_TRUE(in_child([&] { EXPECT_FAILS(all.clone(), Errc::forked); }));
}

TEST(Clones, KeepTheirPoolMapped) {
  Block original;
  {
    Pool pool = must(Pool::create({.size = 8 * MiB}));
    original = stamped(pool, 7);
  }
  const Block clone = must(original.clone());
  original.reset();
  EXPECT_EQ(stamp_of(clone), 7U);
}

TEST(Clones, OfOneBlockMayBeMadeByManyThreads) {
  Pool pool = shared_pool();
  for (std::uint64_t round = 0; round < 20; ++round) {
    const Block original = stamped(pool, round);
    std::array<std::jthread, 3> threads;
    for (std::jthread& thread : threads) {
      thread = std::jthread{[&] {
        for (int count = 0; count < 200; ++count)
          EXPECT_EQ(stamp_of(must(original.clone())), round);
      }};
    }
  }
  EXPECT_TRUE(is_whole(pool));
}

}  // namespace
}  // namespace pinyard::test
