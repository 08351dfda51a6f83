// Blocks that change hands, and owners that end in any order on any thread.
#include <sys/syscall.h>

#include <atomic>
#include <latch>
#include <random>
#include <thread>

#include "base/range.hpp"
#include "pool/fixtures.hpp"
#include "pool/shared_region.hpp"
#include "support/restrictions.hpp"
#include "support/usage.hpp"

namespace pinyard::test {
namespace {

bool is_mapped_pool(Buffer extent) {
  return pool::find_shared_region(extent.address(), 1) != nullptr;
}

TEST(Ticket, IsGoodOnceAndInItsOwnPool) {
  Pool pool = shared_pool();
  Pool other_member = attach_to(pool);
  Block block = stamped(pool, 9, 777);
  const std::size_t offset = offset_in(pool, block);
  const Ticket ticket = must(block.give());
  EXPECT_FALSE(block);
  EXPECT_FAILS(shared_pool().take(ticket), Errc::invalid, "another pool");
  EXPECT_FAILS(pool.take(Ticket{}), Errc::invalid);

  block = must(other_member.take(ticket));
  EXPECT_EQ(block.buffer().size(), 777U);
  EXPECT_EQ(stamp_of(block), 9U);
  EXPECT_FAILS(pool.take(ticket), Errc::stale, "already taken");

  block.reset();
  must(pool.trim());
  block = must(pool.allocate(777));
  ASSERT_EQ(offset_in(pool, block), offset);
  const Ticket second = must(block.give());
  EXPECT_FAILS(pool.take(ticket), Errc::stale) << "the same place, given again";
  EXPECT_OK(pool.take(second));
}

TEST(Ticket, GoesToOneOfManyTakers) {
  Pool pool = shared_pool();
  std::vector<Ticket> tickets(2000);
  for (Ticket& ticket : tickets) ticket = must(must(pool.allocate(64)).give());
  std::atomic<std::size_t> taken = 0;
  {
    std::array<std::jthread, 3> takers;
    for (std::jthread& taker : takers) {
      taker = std::jthread{[&] {
        for (const Ticket& ticket : tickets) taken += pool.take(ticket) ? 1 : 0;
      }};
    }
  }
  EXPECT_EQ(taken, tickets.size());
  EXPECT_TRUE(is_whole(pool));
}

TEST(Adopt, UndoesReleaseAndCatchesDoubleFreesAndForeignAddresses) {
  Pool pool = shared_pool();
  for (const std::size_t size : {200UL, 5 * MiB}) {
    const Block held = must(pool.allocate(size));
    const Buffer released = must(pool.allocate(size)).release();
    EXPECT_FAILS(pool.adopt(reinterpret_cast<std::uintptr_t>(&pool)), Errc::invalid, "outside");
    EXPECT_FAILS(pool.adopt(0), Errc::invalid, "outside");
    EXPECT_FAILS(pool.adopt(released.address() + 64), Errc::invalid, "no live block");
    EXPECT_FAILS(pool.adopt(held.buffer().address()), Errc::invalid, "not released");
    Block adopted = must(pool.adopt(released.address()));
    EXPECT_EQ(Range::of(adopted.buffer()), Range::of(released));
    EXPECT_FAILS(pool.adopt(released.address()), Errc::invalid, "adopted already");
    adopted.reset();
    EXPECT_FAILS(pool.adopt(released.address()), Errc::invalid, "freed already");
  }
  EXPECT_TRUE(is_whole(pool));
}

TEST(Lifetime, TheLastOwnerOfAnyKindEndsThePool) {
  Pool pool = shared_pool();
  const Buffer extent = pool.extent();
  Sender sender = must(pool.sender("last"));
  Block block = stamped(pool, 4);
  Block from_a_thread;
  std::jthread{[&] { from_a_thread = stamped(pool, 5); }}.join();
  pool.reset();
  sender.reset();
  ASSERT_OK(block.resize(3000));
  EXPECT_EQ(stamp_of(block), 4U);
  block.reset();
  EXPECT_EQ(stamp_of(from_a_thread), 5U);
  EXPECT_TRUE(is_mapped_pool(extent));
  from_a_thread.reset();
  EXPECT_FALSE(is_mapped_pool(extent));
}

TEST(Lifetime, ASharedRegionKeepsThePoolMapped) {
  Pool pool = shared_pool();
  const Buffer extent = pool.extent();
  EXPECT_FALSE(pool::find_shared_region(extent.address(), extent.size() + 1));
  auto region = pool::find_shared_region(extent.address(), extent.size());
  ASSERT_TRUE(region);
  bool ended = false;
  pool::when_region_ends(*region, [&] { ended = true; });
  pool.reset();
  extent.writable_bytes().back() = std::byte{1};
  EXPECT_FALSE(ended);
  region.reset();
  EXPECT_TRUE(ended);
}

void end_pools_while_threads_free_their_blocks() {
  for (int round = 0; round < 50; ++round) {
    Pool pool = shared_pool();
    const Buffer extent = pool.extent();
    std::latch allocated{3};
    std::latch freed{3};
    const auto work = [&] {
      std::array<Block, 100> blocks;
      for (Block& block : blocks) block = stamped(pool, 1);
      allocated.arrive_and_wait();
      for (Block& block : blocks) EXPECT_EQ(stamp_of(Block{std::move(block)}), 1U);
      freed.arrive_and_wait();
    };
    const std::jthread first{work};
    const std::jthread second{work};
    allocated.arrive_and_wait();
    pool.reset();
    freed.arrive_and_wait();
    EXPECT_FALSE(is_mapped_pool(extent));
  }
}

TEST(Lifetime, APoolMayEndWhileThreadsFreeItsBlocks) {
  end_pools_while_threads_free_their_blocks();
}

TEST(Lifetime, AndWhereMembarrierIsDenied) {
  EXPECT_TRUE(in_child([] {
    deny_syscalls({SYS_membarrier}, ENOSYS);
    end_pools_while_threads_free_their_blocks();
  }));
}

TEST(Lifetime, PoolsLeaveNoDescriptorMappingOrThread) {
  const auto use_a_pool = [] {
    Pool pool = shared_pool();
    Pool member = attach_to(pool);
    must(must(member.receiver("a")).file_descriptor());
    std::jthread{[&] { must(pool.allocate(64)); }}.join();
    must(member.allocate(64));
  };
  for (int round = 0; round < 3; ++round) use_a_pool();
  const std::size_t descriptors = descriptor_count();
  const std::size_t mappings = mapping_count();
  const std::size_t threads = thread_count();
  for (int round = 0; round < 50; ++round) use_a_pool();
  EXPECT_EQ(descriptor_count(), descriptors);
  EXPECT_TRUE(eventually([&] { return thread_count() <= threads; }));
  if (under_sanitizer) return;  // its shadow memory splits into dozens of mappings
  EXPECT_LE(mapping_count(), mappings + 4) << "malloc may map a little";
}

TEST(Threads, MayOutnumberTheThreadSlots) {
  Pool pool = shared_pool(MiB, Heap::slab);
  constexpr int count = 48;
  std::latch all_hold{count};
  std::vector<std::jthread> threads;
  for (std::uint64_t id = 0; id < count; ++id) {
    threads.emplace_back([&, id] {
      std::array<Block, 20> blocks;
      for (Block& block : blocks) block = stamped(pool, id, 100 + 64 * (id % 3));
      all_hold.arrive_and_wait();
      for (const Block& block : blocks) EXPECT_EQ(stamp_of(block), id);
    });
  }
  threads.clear();
  EXPECT_TRUE(is_whole(pool));
}

TEST(Threads, NeverShareABlockWhileTheirSlabsAreTakenAway) {
  std::array pools{shared_pool(4 * MiB), must(Pool::create({.size = 4 * MiB}))};
  std::vector<std::jthread> threads;
  for (std::uint64_t id = 0; id < 4; ++id) {
    threads.emplace_back([&, id] {
      std::mt19937_64 random{id};
      std::array<Block, 64> blocks;
      for (int round = 0; round < (under_sanitizer ? 10'000 : 100'000); ++round) {
        const std::size_t index = random() % blocks.size();
        Pool& pool = pools[index % 8 == 0 ? 1 : 0];
        ASSERT_TRUE(!blocks[index] || stamp_of(blocks[index]) == index * 4 + id);
        blocks[index] = pool.allocate(8 + random() % (64 << random() % 12)).value_or(Block{});
        if (blocks[index]) stamp(blocks[index], index * 4 + id);
        if (round % 1000 == 0) must(pool.trim());
        if (round % 1000 == 500) must(pool.check());
      }
    });
  }
  threads.clear();
  for (Pool& pool : pools) EXPECT_TRUE(is_whole(pool));
}

}  // namespace
}  // namespace pinyard::test
