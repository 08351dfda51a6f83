#include <sys/mman.h>

#include <cmath>
#include <random>

#include "os/mapping.hpp"
#include "pool/fixtures.hpp"
#include "pool/format/layout.hpp"
#include "support/pattern.hpp"
#include "support/usage.hpp"

namespace pinyard::test {
namespace {

TEST(SizeClasses, EachSizeGetsTheSmallestClassThatHoldsIt) {
  std::size_t previous = 0;
  for (unsigned index = 0; index < pool::class_count; ++index) {
    const pool::Shape shape = pool::shapes[index];
    EXPECT_EQ(detail::size_class_of(previous + 1), index);
    EXPECT_EQ(detail::size_class_of(shape.block_size), index);
    EXPECT_EQ(shape.blocks * shape.block_size, shape.units * 4 * KiB);
    previous = shape.block_size;
  }
  EXPECT_EQ(previous, detail::largest_class_size);
}

class EachHeap : public testing::TestWithParam<Heap> {};
INSTANTIATE_TEST_SUITE_P(Pool, EachHeap, testing::Values(Heap::slab, Heap::range, Heap::bump),
                         heap_name);

TEST_P(EachHeap, GivesTheSizeAndAlignmentAskedFor) {
  Pool pool = shared_pool(256 * MiB, GetParam());
  std::vector<Block> blocks;
  std::size_t used = 0;
  for (const std::size_t size : {1UL, 63UL, 65UL, 4097UL, 70000UL, MiB, MiB + 1}) {
    for (const std::size_t alignment : {0UL, 1UL, 128UL, 4 * KiB, 64 * KiB, 2 * MiB}) {
      const Buffer buffer = blocks.emplace_back(must(pool.allocate(size, alignment))).buffer();
      EXPECT_EQ(buffer.size(), size);
      EXPECT_EQ(buffer.address() % std::max(alignment, 64UL), 0U);
      EXPECT_TRUE(Range::of(pool.extent()).contains(Range::of(buffer)));
      fill_pattern(buffer.writable_bytes(), blocks.size());
      used += size;
    }
  }
  for (std::size_t index = 0; index < blocks.size(); ++index) {
    EXPECT_TRUE(has_pattern(blocks[index].buffer().bytes(), index + 1));
  }
  EXPECT_EQ(pool.stats().used, used);
  blocks.clear();
  EXPECT_TRUE(is_whole(pool));
}

TEST_P(EachHeap, RefusesBadRequestsAndChangesNothing) {
  Pool pool = shared_pool(8 * MiB, GetParam());
  EXPECT_FAILS(pool.allocate(0), Errc::invalid, "size 0");
  EXPECT_FAILS(pool.allocate(SIZE_MAX), Errc::invalid, "more than any pool");
  EXPECT_FAILS(pool.allocate(8 * MiB + 1), Errc::exhausted, "8 MiB");
  EXPECT_FAILS(pool.allocate(64, 48), Errc::invalid, "power of two");
  EXPECT_FAILS(pool.allocate(64, 1UL << 63), Errc::invalid, "alignment");
  EXPECT_TRUE(is_whole(pool));
}

TEST_P(EachHeap, FillsToTheLastByteAndThenSaysSo) {
  Pool pool = shared_pool(MiB, GetParam());
  std::vector<Block> blocks;
  while (auto block = pool.allocate(64)) blocks.push_back(std::move(*block));
  EXPECT_EQ(blocks.size(), MiB / 64);
  EXPECT_FAILS(pool.allocate(64), Errc::exhausted, "full");
  blocks.pop_back();
  EXPECT_OK(pool.allocate(64));
  blocks.clear();
  EXPECT_TRUE(is_whole(pool));
}

TEST_P(EachHeap, ResizeKeepsContentsAndAlignment) {
  Pool pool = shared_pool(64 * MiB, GetParam());
  Block block = must(pool.allocate(100, 1024));
  std::vector<Block> neighbours;
  for (const std::size_t size : {120UL, 5000UL, 3 * MiB, 5 * MiB, 2 * MiB, 700 * KiB, 10UL}) {
    const std::size_t kept = std::min(size, block.buffer().size());
    fill_pattern(block.buffer().writable_bytes(), size);
    ASSERT_OK(block.resize(size));
    EXPECT_EQ(block.buffer().size(), size);
    EXPECT_EQ(block.buffer().address() % 1024, 0U);
    EXPECT_TRUE(has_pattern(block.buffer().bytes().first(kept), size));
    EXPECT_EQ(pool.stats().used, size + 64 * neighbours.size());
    neighbours.push_back(must(pool.allocate(64)));
  }
  const std::uintptr_t address = block.buffer().address();
  EXPECT_FAILS(block.resize(0), Errc::invalid);
  EXPECT_FAILS(block.resize(64 * MiB), Errc::exhausted);
  EXPECT_EQ(Range::of(block.buffer()), Range::of(address, 10));
  block.reset();
  neighbours.clear();
  EXPECT_TRUE(is_whole(pool));
}

TEST_P(EachHeap, ShrinksEvenWhenFull) {
  Pool pool = shared_pool(4 * MiB, GetParam());
  std::array<Block, 4> blocks;
  for (Block& block : blocks) block = stamped(pool, 5, MiB);
  ASSERT_OK(blocks[1].resize(13));
  const Block taken = must(pool.take(must(blocks[1].give())));
  EXPECT_EQ(taken.buffer().size(), 13U);
  EXPECT_EQ(stamp_of(taken), 5U);
  EXPECT_EQ(pool.stats().used, 3 * MiB + 13);
}

TEST_P(EachHeap, NeverTouchesTheRangeThatItLiesOver) {
  const auto window = must(os::Mapping::create({.size = MiB, .protection = PROT_NONE}));
  const Buffer range{Memory::mmio, window.range().begin + 24, MiB - 50};
  Pool pool = must(Pool::over(range, GetParam()));
  EXPECT_TRUE(Range::of(range).contains(Range::of(pool.extent())));
  EXPECT_TRUE(pool.descriptor().empty());
  Block block = must(pool.take(must(must(pool.allocate(1000)).give())));
  EXPECT_EQ(block.buffer().memory(), Memory::mmio);
  EXPECT_EQ(block.buffer().address() % 64, 0U);
  EXPECT_OK(block.resize(990));
  block.reset();
  EXPECT_EQ(must(pool.trim()), 0U);
  EXPECT_TRUE(is_whole(pool));
}

TEST(Pool, RefusesBadOptionsAndRanges) {
  EXPECT_FAILS(Pool::create({}), Errc::invalid, "size");
  EXPECT_FAILS(Pool::create({.size = SIZE_MAX, .shared = true}), Errc::invalid, "limit");
  EXPECT_FAILS(Pool::create({.size = MiB, .heap = Heap{9}}), Errc::invalid, "heap");
  EXPECT_FAILS(Pool::create({.size = MiB, .memory = Memory{9}}), Errc::invalid, "memory");
  EXPECT_FAILS(Pool::create({.size = MiB, .memory = Memory::cuda, .shared = true}),
               Errc::unsupported, "Endpoint");
  std::array<std::byte, 32> little{};
  EXPECT_FAILS(Pool::over(little), Errc::invalid, "32");
  EXPECT_FAILS(Pool::over(std::as_const(little)), Errc::invalid, "read-only");
  EXPECT_FAILS(Pool::over({nullptr, MiB}), Errc::invalid);
  EXPECT_FAILS(Pool::over({Memory::host, UINTPTR_MAX - 100, MiB}), Errc::invalid);
}

TEST(Pool, EmptyOwnersAnswerInvalid) {
  Pool pool;
  Block block;
  EXPECT_FAILS(pool.allocate(64), Errc::invalid, "Pool is empty");
  EXPECT_FAILS(pool.sender("a"), Errc::invalid);
  EXPECT_FAILS(pool.check(), Errc::invalid);
  EXPECT_FAILS(block.give(), Errc::invalid, "Block is empty");
  EXPECT_FAILS(block.resize(1), Errc::invalid);
  EXPECT_FAILS(Sender{}.send(block, no_wait), Errc::invalid);
  EXPECT_FAILS(Receiver{}.receive(no_wait), Errc::invalid);
  EXPECT_EQ(block.release().size() + pool.extent().size() + pool.stats().capacity, 0U);
}

TEST(RangeHeap, TakesTheBestFitAndJoinsNeighbours) {
  Pool pool = shared_pool(MiB, Heap::range);
  std::vector<Block> blocks;
  for (const std::size_t size : {9000, 64, 5000, 64, 7000, 64}) {
    blocks.push_back(must(pool.allocate(size)));
  }
  const std::size_t middle = offset_in(pool, blocks[2]);
  const std::size_t last = offset_in(pool, blocks[4]);
  for (const int hole : {0, 2, 4}) blocks[hole].reset();
  EXPECT_EQ(offset_in(pool, must(pool.allocate(4000))), middle);
  EXPECT_EQ(offset_in(pool, must(pool.allocate(6000))), last);
  blocks[1].reset();
  EXPECT_EQ(offset_in(pool, must(pool.allocate(14000))), 0U);
}

TEST(RangeHeap, GrowsInPlaceWhereACopyWouldNotFit) {
  Pool pool = shared_pool(MiB, Heap::range);
  Block block = must(pool.allocate(600 * KiB));
  ASSERT_OK(block.resize(MiB));
  ASSERT_OK(block.resize(KiB));
  EXPECT_EQ(offset_in(pool, block), 0U);
  EXPECT_OK(pool.allocate(MiB - KiB));
}

TEST(RangeHeap, FindsTheOneGapThatFitsBehindManyThatDoNot) {
  Pool pool = shared_pool(MiB, Heap::range);
  std::vector<Block> blocks(MiB / KiB);
  for (Block& block : blocks) block = must(pool.allocate(KiB));
  blocks[400].reset();
  for (std::size_t index = 2; index < blocks.size(); index += 4) blocks[index].reset();
  EXPECT_EQ(offset_in(pool, must(pool.allocate(KiB, 4 * KiB))), 400 * KiB);
}

TEST(BumpHeap, ReusesSpaceOnlyFromTheTop) {
  Pool pool = shared_pool(MiB, Heap::bump);
  Block first = must(pool.allocate(128));
  Block second = must(pool.allocate(128));
  first.reset();
  EXPECT_EQ(offset_in(pool, must(pool.allocate(128))), 256U);
  second.reset();
  EXPECT_EQ(offset_in(pool, must(pool.allocate(128))), 0U);
}

// Frees one block at random for every so many that it adds, until the first refusal.
template <class Draw>
double fill_under_churn(std::size_t replaced_for_each_added, Draw draw) {
  Pool pool = shared_pool(GiB);
  std::mt19937_64 random{7};
  std::vector<Block> blocks;
  for (std::size_t step = 0;; ++step) {
    if (step % (replaced_for_each_added + 1) != 0) {
      std::swap(blocks[random() % blocks.size()], blocks.back());
      blocks.pop_back();
    }
    auto block = pool.allocate(draw(random));
    if (!block) return static_cast<double>(pool.stats().used) / GiB;
    blocks.push_back(std::move(*block));
  }
}

TEST(Pool, IsAtLeast85PercentFullAtItsFirstRefusal) {
  const auto logarithmic = [](std::mt19937_64& random) {
    return static_cast<std::size_t>(std::exp2(std::uniform_real_distribution{6.0, 20.0}(random)));
  };
  for (const std::size_t churn : {0, 1, under_sanitizer ? 4 : 100}) {
    const double small = fill_under_churn(churn, logarithmic);
    const double large =
        fill_under_churn(churn, std::uniform_int_distribution<std::size_t>{64, MiB});
    std::printf("churn %zu: %.3f full with log-uniform sizes, %.3f with uniform\n", churn, small,
                large);
    EXPECT_GE(small, 0.85);
    EXPECT_GE(large, 0.85);
  }
}

TEST(Pool, TakesMemoryOnlyAsItIsUsed) {
  const std::size_t before = status_bytes("RssShmem");
  Pool pool = shared_pool(64 * GiB);
  const Block vast = must(pool.allocate(60 * GiB));
  const Block small = stamped(pool, 1);
  vast.buffer().writable_bytes().back() = std::byte{1};
  EXPECT_EQ(pool.stats().used, 60 * GiB + 64);
  EXPECT_OK(pool.check());
  EXPECT_LT(status_bytes("RssShmem") - before, 16 * MiB);
}

TEST(Pool, ReusesIdleSpaceBeforeItGrowsFar) {
  Pool pool = shared_pool(64 * GiB);
  std::size_t highest = 0;
  for (std::size_t size = 64 * KiB; size <= MiB; size += size / 8) {
    std::vector<Block> blocks(128 * MiB / size);
    for (Block& block : blocks) {
      block = must(pool.allocate(size));
      highest = std::max(highest, offset_in(pool, block));
    }
  }
  EXPECT_LT(highest, 512 * MiB) << "24 sizes, one after another, each had 128 MiB live";
}

}  // namespace
}  // namespace pinyard::test
