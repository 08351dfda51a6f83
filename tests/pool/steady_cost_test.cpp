// Counts the instructions of a call in a small full pool and in one many times as large.
#include <functional>

#include <pinyard/process.hpp>

#include "pool/fixtures.hpp"
#include "pool/tracer.hpp"

namespace pinyard::test {
namespace {

// Sets the stage in a pool of the size, and gives the call to count.
using Stage = std::function<std::function<void()>(Pool&, std::vector<Block>&)>;

class SteadyCost : public testing::Test {
 protected:
  void SetUp() override {
    if (const char* const reason = why_no_tracing()) GTEST_SKIP() << reason;
    must(configure("pool.socket=false"));
  }

  static std::size_t instructions(std::size_t size, const Stage& stage) {
    const Child child{[&](Link&) {
      Pool pool = must(Pool::create({.size = size, .shared = true, .page_size = os::page_size()}));
      std::vector<Block> blocks;
      const std::function<void()> call = stage(pool, blocks);
      ASSERT_TRUE(consent_to_tracing());
      pause_for_tracer();
      call();
      if (HasFailure()) ::_exit(1);
      pause_for_tracer();
    }};
    Tracer tracer{child.pid()};
    std::size_t count = 0;
    while (count < most && tracer.step()) ++count;
    return count;
  }

  static void expect_steady(const Stage& stage) {
    const std::size_t small = instructions(16 * MiB, stage);
    const std::size_t large = instructions(GiB, stage);
    std::printf("%zu instructions in 16 MiB, %zu in 1 GiB\n", small, large);
    EXPECT_LT(large, most);
    EXPECT_LT(large, 2 * small);
  }

  static void fill(Pool& pool, std::vector<Block>& blocks, std::size_t size) {
    while (auto block = pool.allocate(size)) blocks.push_back(std::move(*block));
  }

  static constexpr std::size_t most = 60'000;
};

TEST_F(SteadyCost, OfARefusal) {
  expect_steady([](Pool& pool, std::vector<Block>& blocks) {
    fill(pool, blocks, 1500);
    return [&] { ASSERT_FALSE(pool.allocate(1500)); };
  });
}

TEST_F(SteadyCost, OfAFreeAndAnAllocation) {
  expect_steady([](Pool& pool, std::vector<Block>& blocks) {
    fill(pool, blocks, 1500);
    return [&] {
      for (const std::size_t index : {blocks.size() / 3, blocks.size() / 2}) {
        blocks[index].reset();
        blocks[index] = must(pool.allocate(1500));
      }
    };
  });
}

TEST_F(SteadyCost, OfAChangeOfSize) {
  expect_steady([](Pool& pool, std::vector<Block>& blocks) {
    fill(pool, blocks, 2 * KiB);
    blocks.clear();
    return [&] { must(pool.allocate(40 * KiB)); };
  });
}

TEST_F(SteadyCost, OfARefusalAmongGapsThatDoNotFit) {
  expect_steady([](Pool& pool, std::vector<Block>& blocks) {
    fill(pool, blocks, 32 * KiB);
    for (std::size_t index = 1; index < blocks.size(); index += 2) blocks[index].reset();
    while (auto block = pool.allocate(32 * KiB, 64 * KiB)) blocks.push_back(std::move(*block));
    return [&] { ASSERT_FALSE(pool.allocate(32 * KiB, 64 * KiB)); };
  });
}

TEST_F(SteadyCost, OfAnAllocationThatReclaimsADeadMember) {
  expect_steady([](Pool& pool, std::vector<Block>& blocks) {
    fill(pool, blocks, 32 * KiB);
    blocks[blocks.size() / 2].reset();
    must(attach_to(pool).allocate(32 * KiB)).release();
    return [&] { must(pool.allocate(32 * KiB)); };
  });
}

TEST(ManyMembers, AreProbedInTurnSoThatADeadOneIsFound) {
  must(configure("pool.socket=false"));
  Pool pool = shared_pool(4 * MiB);
  std::vector<Pool> members(100);
  for (Pool& member : members) member = attach_to(pool);
  must(members[50].allocate(4 * MiB)).release();
  EXPECT_FAILS(pool.allocate(64), Errc::exhausted);
  members[50].reset();
  std::size_t refusals = 0;
  while (refusals <= members.size() && !pool.allocate(64)) ++refusals;
  EXPECT_LE(refusals, members.size());
}

}  // namespace
}  // namespace pinyard::test
