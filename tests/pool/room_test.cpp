// How much of a pool can be used, what a refusal says, and what stays idle or resident.
#include <cmath>
#include <random>

#include <pinyard/cache.hpp>

#include "os/kernel_abi.hpp"
#include "os/pages.hpp"
#include "pool/backing/space.hpp"
#include "pool/fixtures.hpp"
#include "support/files.hpp"
#include "support/restrictions.hpp"
#include "support/usage.hpp"

namespace pinyard::test {
namespace {

std::size_t owned_by_threads(Pool& pool) {
  const pool::Metadata& metadata = core_of(pool).metadata();
  return metadata.geometry().bytes(metadata.header().units_owned.get());
}

TEST(Room, AHeaderAndAPayloadFitInAPoolOfTheirSumAndTwoPages) {
  for (const Heap heap : {Heap::automatic, Heap::slab}) {
    for (const std::size_t payload : {40 * KiB + 1, 900 * KiB, 956 * KiB, 4 * MiB, 6 * MiB + 1}) {
      for (const std::size_t header : {64, 1000, 3000}) {
        Pool pool = shared_pool(header + payload + 8 * KiB, heap);
        for (const auto& [first, second] : {std::pair{header, payload}, {payload, header}}) {
          const Block kept = must(pool.allocate(first));
          EXPECT_OK(pool.allocate(second)) << "after " << first;
        }
      }
    }
  }
}

// Members take turns. Frees one block at random for every so many that it adds.
double fill_by_eight_members(std::size_t churn, bool logarithmic, std::uint64_t seed) {
  std::array<Pool, 8> members{shared_pool(4 * MiB)};
  for (Pool& member : std::span{members}.subspan(1)) member = attach_to(members[0]);
  std::mt19937_64 random{seed};
  std::vector<Block> blocks;
  for (std::size_t step = 0;; ++step) {
    if (step % (churn + 1) != 0) {
      std::swap(blocks[random() % blocks.size()], blocks.back());
      blocks.pop_back();
    }
    const double size = logarithmic ? std::exp2(std::uniform_real_distribution{6.0, 16.0}(random))
                                    : std::uniform_real_distribution{64.0, 65536.0}(random);
    auto block = members[step % members.size()].allocate(static_cast<std::size_t>(size));
    if (!block) return static_cast<double>(members[0].stats().used) / (4 * MiB);
    blocks.push_back(std::move(*block));
  }
}

TEST(Room, ASmallPoolWithEightMembersIs70PercentFullAtItsFirstRefusal) {
  for (const bool logarithmic : {true, false}) {
    for (const std::size_t churn : {0, 1, 10, 100}) {
      std::array<double, 5> fills{};
      for (std::size_t seed = 0; seed < fills.size(); ++seed) {
        fills[seed] = fill_by_eight_members(churn, logarithmic, seed);
      }
      std::ranges::sort(fills);
      std::printf("churn %zu, %s sizes: %.3f to %.3f full\n", churn,
                  logarithmic ? "log-uniform" : "uniform", fills.front(), fills.back());
      EXPECT_GE(fills[fills.size() / 2], 0.70);
      EXPECT_GE(fills.front(), churn < 100 ? 0.70 : 0.65) << "long churn has a tail of bad luck";
    }
  }
}

TEST(Room, ARefusalSaysWhereTheSpaceIs) {
  Pool pool = shared_pool(8 * MiB);
  Sender sender = must(pool.sender("nobody reads"));
  const Block held = must(pool.allocate(2 * MiB));
  for (int count = 0; count < 5; ++count) send_stamped(pool, sender, 1, MiB);
  EXPECT_FAILS(pool.allocate(2 * MiB), Errc::exhausted, "Of its 8 MiB, 1 MiB are free");
  EXPECT_FAILS(pool.allocate(2 * MiB), Errc::exhausted, "Blocks have 7 MiB, with 5 MiB in transit");
}

TEST(Room, AnAlignedRequestThatWasRefusedFindsWhatIsFreedLater) {
  Pool pool = shared_pool(MiB, Heap::range);
  std::vector<Block> blocks(MiB / KiB);
  for (Block& block : blocks) block = must(pool.allocate(KiB));
  for (std::size_t index = 2; index < 512; index += 4) blocks[index].reset();
  EXPECT_FAILS(pool.allocate(KiB, 4 * KiB), Errc::exhausted);
  blocks[400].reset();
  for (std::size_t index = 514; index < blocks.size(); index += 4) blocks[index].reset();
  blocks[400] = must(pool.allocate(KiB, 4 * KiB));
  EXPECT_EQ(offset_in(pool, blocks[400]), 400 * KiB);
  EXPECT_FAILS(pool.allocate(KiB, 4 * KiB), Errc::exhausted);
}

TEST(IdleMemory, AThreadKeepsLittleOfABurstInWhateverOrderItFrees) {
  for (const std::size_t size : {64UL, 4 * KiB, 300 * KiB}) {
    for (const bool shuffled : {false, true}) {
      Pool pool = shared_pool(64 * MiB);
      std::vector<Block> blocks(std::min(50 * MiB / size, 200'000UL));
      for (Block& block : blocks) block = must(pool.allocate(size));
      if (shuffled) std::ranges::shuffle(blocks, std::mt19937{1});
      blocks.clear();
      EXPECT_LE(owned_by_threads(pool), 4 * MiB) << size;
      EXPECT_TRUE(is_whole(pool));
    }
  }
}

TEST(IdleMemory, ItsBoundLeavesASteadyMixOfSizesOnTheFastPath) {
  Pool pool = shared_pool(3 * GiB);
  std::mt19937 random{1};
  std::vector<Block> blocks(10'000);
  const auto count_locks = [&](int steps) {
    const auto& count = core_of(pool).metadata().header().lock_count;
    const std::uint32_t before = count.get();
    for (; steps > 0; --steps) {
      Block& block = blocks[random() % blocks.size()];
      block.reset();
      const double size = std::exp2(std::uniform_real_distribution{6.0, 20.0}(random));
      block = must(pool.allocate(static_cast<std::size_t>(size)));
    }
    return count.get() - before;
  };
  count_locks(300'000);
  EXPECT_LT(count_locks(100'000), 500U);
}

TEST(IdleMemory, WhatOthersFreedInAThreadsSlabsIsReusedBeforeThePoolGrowsFar) {
  Pool consumer = shared_pool(64 * GiB);
  std::vector<Pool> producers;
  std::size_t highest = 0;
  while (producers.size() < 16) {
    std::vector<Block> blocks(1024);
    producers.push_back(attach_to(consumer));
    for (Block& block : blocks) {
      block = must(consumer.take(must(must(producers.back().allocate(64 * KiB)).give())));
      highest = std::max(highest, offset_in(consumer, block));
    }
  }
  EXPECT_LT(highest, 384 * MiB) << "16 idle members, one after another, each had 64 MiB live";
}

TEST(IdleMemory, AThreadThatIsStoppedInTheFastPathKeepsOneSlab) {
  Pool pool = shared_pool(16 * MiB);
  Pool stopped = attach_to(pool);
  std::vector<Ticket> tickets(4000);
  for (Ticket& ticket : tickets) ticket = must(must(stopped.allocate(4 * KiB)).give());
  for (const Ticket& ticket : tickets) must(pool.take(ticket));
  const std::uintptr_t address = must(stopped.allocate(4 * KiB)).buffer().address();
  ASSERT_GT(owned_by_threads(pool), MiB);
  pool::ThreadSlot& slot = *pool::find_cache(core_of(stopped))->slot;
  ASSERT_TRUE(slot.enter(address, false));
  EXPECT_FAILS(pool.allocate(16 * MiB), Errc::exhausted);
  EXPECT_LE(owned_by_threads(pool), 32 * KiB);
  EXPECT_OK(pool.allocate(7 * MiB));
  slot.leave();
  EXPECT_TRUE(is_whole(pool));
}

TEST(IdleMemory, AMemberThatRetriesSeldomTakesTheSlabsOfAnother) {
  Pool pool = shared_pool(8 * MiB);
  Pool retrying = attach_to(pool);
  const Block in_the_way = must(pool.allocate(64));
  const pool::ThreadSlot& slot = *pool::find_cache(core_of(pool))->slot;
  const auto start = Deadline::Clock::now();
  std::int64_t revocations = 0;
  for (int round = 0; round < 2000; ++round) {
    must(pool.allocate(64));
    ASSERT_FALSE(retrying.allocate(8 * MiB));
    revocations += slot.closed.load() != 0 ? 1 : 0;
  }
  EXPECT_LE(revocations, 18 + (Deadline::Clock::now() - start) / std::chrono::milliseconds{1});
}

TEST(Room, HoldsAFewBlocksThatAddUpToTheSize) {
  for (const bool shared : {false, true}) {
    for (const std::size_t size :
         {349'525UL, 540'001UL, 921'601UL, MiB, 1'500'001UL, 6'220'800UL}) {
      for (const std::size_t count : {1, 3, 8, 20}) {
        const std::array small{64UL, 700UL, 5000UL, 40'000UL};
        Pool pool = must(Pool::create({.size = count * size + 45'764, .shared = shared}));
        for (int round = 0; round < 2; ++round) {
          std::vector<Block> blocks;
          for (std::size_t index = 0; index < std::max(count, small.size()); ++index) {
            SCOPED_TRACE(concat(index, " of ", count, " blocks of ", size));
            if (index < small.size()) blocks.push_back(must(pool.allocate(small[index])));
            if (index < count) blocks.push_back(must(pool.allocate(size)));
          }
          EXPECT_FAILS(pool.allocate(size), Errc::exhausted);
          EXPECT_OK(pool.check());
        }
      }
    }
  }
}

TEST(Room, HoldsThoseBlocksInWhateverOrderTheyComeAndGo) {
  std::mt19937 random{1};
  for (const std::size_t large : {40'063UL, 246'290UL, 619'180UL, 1'500'001UL, 6'220'800UL}) {
    for (const std::size_t alignment : {0, 4096}) {
      std::vector<std::size_t> sizes(8, large);
      sizes.insert(sizes.end(), {100, 700, 2900});
      Pool pool = must(Pool::create({.size = 8 * large + 3700, .page_size = os::page_size()}));
      std::vector<Block> blocks(sizes.size());
      for (int step = 0; step < 2000; ++step) {
        const std::size_t index = random() % sizes.size();
        blocks[index] =
            blocks[index]
                ? Block{}
                : must(pool.allocate(sizes[index], sizes[index] == large ? alignment : 0));
      }
    }
  }
}

class HugePages : public testing::Test {
 protected:
  void SetUp() override {
    if (os::huge_page_size() != 2 * MiB) GTEST_SKIP() << "huge pages are not 2 MiB here";
    const auto probe =
        must(os::Mapping::create({.size = 2 * MiB,
                                  .fd = must(os::sealed_memfd("probe", 2 * MiB)).get(),
                                  .alignment = 2 * MiB}));
    *probe.data() = std::byte{1};
    if (::madvise(probe.data(), probe.size(), MADV_COLLAPSE) != 0) {
      GTEST_SKIP() << "the kernel refuses MADV_COLLAPSE";
    }
  }

  static std::size_t in_huge_pages() {
    const std::string text = must(os::read_file("/proc/self/smaps_rollup", MiB));
    return KiB * std::stoul(text.substr(text.find("ShmemPmdMapped:") + 15));
  }
};

TEST_F(HugePages, ComeForALargeBlockAndAgainAfterATrim) {
  Pool pool = shared_pool(GiB);
  for (int round = 0; round < 2; ++round) {
    const Buffer buffer = must(pool.allocate(16 * MiB)).buffer();
    std::ranges::fill(buffer.writable_bytes(), std::byte{1});
    EXPECT_GE(in_huge_pages(), 8 * MiB) << "the kernel may be short of a few";
    must(pool.trim());
    EXPECT_EQ(in_huge_pages(), 0U);
  }
}

TEST_F(HugePages, AreThereBeforeARegistrarPinsThePool) {
  struct Double {  // It pins nothing, and its key is what it found.
    using Key = std::size_t;
    Result<Key> pin(const PinRequest&) { return in_huge_pages(); }
    void unpin(Key) {}
  };
  const Pool pool = shared_pool(16 * MiB);
  auto cache = must(make_cache(Double{}));
  EXPECT_EQ(must(cache.acquire(must(pool.extent().slice(4096, 3 * MiB)), Access::all)).key(), 0U)
      << "nothing outside the range becomes resident";
  cache.evict();
  EXPECT_GE(must(cache.acquire(pool.extent(), Access::all)).key(), 8 * MiB);
}

TEST_F(HugePages, DoNotFillAPoolThatIsTooLargeToPin) {
  struct Refusing {
    using Key = int;
    Result<Key> pin(const PinRequest&) { return pin_error("pin", ENOMEM); }
    void unpin(Key) {}
  };
  EXPECT_TRUE(in_child([] {
    limit_memlock(MiB);
    const Pool pool = shared_pool(512 * MiB);
    auto cache = must(make_cache(Refusing{}));
    EXPECT_FAILS(cache.acquire(pool.extent(), Access::all), Errc::exhausted);
    EXPECT_EQ(pool::resident_bytes(Range::of(pool.extent())), 0U);
  }));
}

TEST_F(HugePages, DoNotMakeASparsePoolResidentButComeAgainOnceBlocksAreWritten) {
  if (contents_of("/sys/kernel/mm/transparent_hugepage/shmem_enabled").find("[never]") ==
      std::string::npos) {
    GTEST_SKIP() << "each touch gets a huge page here";
  }
  Pool pool = shared_pool(64 * GiB);
  const std::size_t before = status_bytes("RssShmem");
  std::vector<Block> blocks{};
  blocks.push_back(stamped(pool, 1, GiB));
  EXPECT_LT(status_bytes("RssShmem") - before, MiB);
  while (blocks.size() < 200) blocks.push_back(stamped(pool, 1, 100 * MiB));
  EXPECT_LT(status_bytes("RssShmem") - before, 270 * MiB);

  std::ranges::fill(blocks.back().buffer().writable_bytes().last(4 * MiB), std::byte{1});
  const std::size_t huge = in_huge_pages();
  const Block next = must(pool.allocate(100 * MiB));
  EXPECT_GT(in_huge_pages(), huge);
}

}  // namespace
}  // namespace pinyard::test
