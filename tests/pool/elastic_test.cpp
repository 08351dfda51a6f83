#include <thread>

#include <pinyard/cache.hpp>
#include <pinyard/process.hpp>

#include "pool/backing/space.hpp"
#include "pool/fixtures.hpp"
#include "support/pattern.hpp"
#include "support/usage.hpp"

namespace pinyard::test {
namespace {

constexpr std::size_t elastic_burst = 96 * MiB;
constexpr std::size_t most_kept = 32 * MiB;

Pool elastic_pool(bool shared = true) {
  return must(Pool::create({.size = GiB, .shared = shared, .elastic = true}));
}

std::size_t resident_in(const Pool& pool) { return pool::resident_bytes(Range::of(pool.extent())); }

std::vector<Block> written_burst(Pool& pool, std::size_t size) {
  std::vector<Block> blocks(elastic_burst / size);
  for (Block& block : blocks) {
    block = must(pool.allocate(size));
    std::memset(block.buffer().writable_bytes().data(), 1, size);
  }
  return blocks;
}

bool shrinks(const Pool& pool) {
  return eventually([&] { return resident_in(pool) <= most_kept; });
}

std::uint32_t ticks_of(Pool& pool) { return core_of(pool).metadata().header().elastic_clock.get(); }

TEST(Elastic, IdlePoolsShrinkWithOneThreadForAllAndSpareLiveBlocks) {
  const std::size_t threads = thread_count();
  {
    std::array pools{elastic_pool(), elastic_pool(), elastic_pool(false)};
    EXPECT_LE(thread_count(), threads + (under_sanitizer ? 2 : 1));
    std::vector<Block> live;
    for (const std::size_t size : {4 * MiB, 3 * KiB, 64 * KiB}) {
      Pool& pool = pools[live.size()];
      std::vector<Block> blocks = written_burst(pool, size);
      fill_pattern(live.emplace_back(std::move(blocks[7])).buffer().writable_bytes(), 1);
      EXPECT_GE(resident_in(pool), elastic_burst);
      std::jthread{[&] { blocks.clear(); }}.join();  // so the slabs stay with their idle owner
    }
    for (Pool& pool : pools) {
      EXPECT_TRUE(shrinks(pool));
      EXPECT_OK(pool.check());
    }
    for (const Block& block : live) EXPECT_TRUE(has_pattern(block.buffer().bytes(), 1));
  }
  if (!under_sanitizer) {
    EXPECT_TRUE(eventually([&] { return thread_count() <= threads; }));
  }
}

TEST(Elastic, AnIdleMemberGivesBackWhatTheKilledCreatorHeld) {
  Child creator{[](Link& link) {
    Pool own = elastic_pool();
    const std::vector<Block> blocks = written_burst(own, 100 * KiB);
    link.send(own.descriptor());
    link.await();
  }};
  Pool pool = must(Pool::attach(creator.link().receive()));
  ASSERT_GT(resident_in(pool), 2 * most_kept);
  creator.kill();
  EXPECT_TRUE(shrinks(pool));
  EXPECT_TRUE(is_whole(pool));
}

TEST(Elastic, SparesRegisteredPagesUntilTheyAreUnpinned) {
  struct Double {  // It pins nothing: pages that went back would read as zeroes.
    using Key = int;
    Result<Key> pin(const PinRequest&) { return 0; }
    void unpin(Key) {}
  };
  Pool pool = elastic_pool();
  auto cache = must(make_cache(Double{}));
  Block block = must(pool.allocate(elastic_burst));
  const Buffer bytes = block.buffer();
  std::memset(bytes.writable_bytes().data(), 1, bytes.size());
  auto held = must(cache.acquire(bytes, Access::all, {.keep = Keep::bypass}));
  block.reset();
  const auto times = core_of(pool).metadata().freed_at();
  ASSERT_TRUE(eventually([&] { return times[elastic_burst / pool::chunk_size - 1].get() == 0; }));
  EXPECT_GE(resident_in(pool), elastic_burst);
  EXPECT_FALSE(held.stale());
  held.reset();
  EXPECT_TRUE(shrinks(pool));
}

TEST(Elastic, ASteadyPipelineKeepsItsPages) {
  Pool pool = elastic_pool();
  const auto round = [&] {
    const std::array blocks{must(pool.allocate(48 * MiB))};
    for (std::size_t at = 0; at < 48 * MiB; at += MiB) blocks[0].buffer().writable_bytes()[at] = {};
    return ticks_of(pool);
  };
  const pool::Header& header = core_of(pool).metadata().header();
  std::uint32_t last = round();
  for (const std::uint32_t end = last + 9; last < end && !HasFailure();) {
    std::this_thread::sleep_for(std::chrono::milliseconds{50});
    const std::uint32_t before = std::exchange(last, round());
    if (last - before > 4) return;  // This machine has stalled us for a second.
    EXPECT_EQ(header.trim_count.get(), 0U);
  }
}

TEST(Elastic, RestsDuringACheckpointAndWorksInAForkedChild) {
  Pool pool = elastic_pool();
  must(checkpoint(Checkpoint::prepare));
  EXPECT_TRUE(eventually([] { return thread_count() <= (under_sanitizer ? 2U : 1U); }));
  EXPECT_TRUE(in_child([] {
    Pool own = elastic_pool(false);
    EXPECT_TRUE(eventually([&] { return ticks_of(own) > 1; }));
  }));
  const std::uint32_t before = ticks_of(pool);
  must(checkpoint(Checkpoint::resume));
  EXPECT_TRUE(eventually([&] { return ticks_of(pool) > before; }));
}

TEST(Elastic, IsAHintAndIsRefusedWherePagesAreReserved) {
  Pool hinted = must(Pool::from_hints("size=8M, elastic"));
  EXPECT_TRUE(core_of(hinted).metadata().is_elastic());
  EXPECT_FAILS(Pool::create({.size = MiB, .path = "/dev/shm/never", .elastic = true}),
               Errc::unsupported, "elastic");
  EXPECT_FAILS(Pool::from_hints("size=8M, elastic, page_size=1G"), Errc::unsupported, "elastic");
}

}  // namespace
}  // namespace pinyard::test
