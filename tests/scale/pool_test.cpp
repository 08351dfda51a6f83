// A shared pool of 64 GiB, few of whose pages are touched.
#include <csignal>
#include <vector>

#include "os/mapping.hpp"
#include "pool/fixtures.hpp"
#include "scale/footprint.hpp"

namespace pinyard::test {
namespace {

class SparsePool : public testing::Test {
 protected:
  static constexpr std::size_t capacity = 64 * GiB;

  SparsePool() {
    must(pool.allocate(1));  // maps this thread's cache
    must(pool.trim());
  }

  // Small pages, so that one touch costs the same on every machine.
  Pool pool = must(Pool::create({.size = capacity, .shared = true, .page_size = os::page_size()}));
};

TEST_F(SparsePool, IsFilledToItsEndAndGivesItsMemoryBack) {
  constexpr std::size_t count = 2048;
  const Footprint footprint;
  std::vector<Block> blocks(count);
  for (std::size_t index = 0; index < count; ++index) {
    blocks[index] = stamped(pool, index, capacity / count);
  }
  // The stamp, the span's first and last record, and the state word
  footprint.expect_at_most(5 * os::page_size(), count, "blocks of 32 MiB");
  EXPECT_FAILS(pool.allocate(1), Errc::exhausted);

  Pool other = attach_to(pool);
  Sender sender = must(pool.sender("far"));
  Receiver receiver = must(other.receiver("far"));
  for (std::size_t index = 0; index < count; ++index) {
    must(sender.send(blocks[index], no_wait));
    ASSERT_EQ(stamp_of(must(receiver.receive(no_wait))), index);
  }
  EXPECT_EQ(must(pool.trim()), count * os::page_size());
  EXPECT_LT(status_bytes("RssShmem"), 64 * os::page_size());
  EXPECT_TRUE(is_whole(pool));
}

TEST_F(SparsePool, GetsAMillionBlocksBackFromADeadMember) {
  constexpr std::size_t count = 1'000'000;
  const Block kept = stamped(pool, 7, KiB);
  Child{[&](Link&) {
    Pool own = attach_to(pool);
    for (std::size_t block = 0; block < count; ++block) must(own.allocate(KiB)).release();
    ::raise(SIGKILL);
  }}.wait();
  const Footprint footprint;
  EXPECT_OK(pool.check());
  footprint.expect_at_most(32, count, "blocks of 1 KiB");
  EXPECT_EQ(must(pool.reclaim()), count * KiB);
  EXPECT_EQ(pool.stats().used, KiB);
  EXPECT_EQ(stamp_of(kept), 7U);
}

// Each leaves a gap that is long enough for the next, but not aligned for it.
TEST_F(SparsePool, PacksManyAlignedBlocks) {
  constexpr std::size_t count = 100'000;
  constexpr std::size_t alignment = 16 * KiB;
  std::vector<Block> blocks(count);
  const Footprint footprint;
  for (Block& block : blocks) block = must(pool.allocate(4 * KiB, alignment));
  footprint.expect_at_most(160, count, "aligned blocks");
  const std::size_t first = align_up(offset_in(pool, blocks.front()), alignment);
  EXPECT_EQ(offset_in(pool, blocks.back()), first + (count - 1) * alignment);
  blocks.clear();
  EXPECT_TRUE(is_whole(pool));
}

}  // namespace
}  // namespace pinyard::test
