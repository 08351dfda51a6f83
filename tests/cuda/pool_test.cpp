// Pools of GPU memory.
#include <vector>

#include "base/range.hpp"
#include "cuda/owner.hpp"

namespace pinyard::test {
namespace {

using GpuPool = GpuTest;
using SharedGpuPool = BorrowingTest;

TEST_F(GpuPool, HandsOutBlocksWithoutCallingTheDriver) {
  Pool pool = must(Pool::from_hints("memory=cuda, size=8M"));
  const std::size_t calls = on_double() ? cuda_double::calls(nullptr) : 0;
  std::vector<Block> blocks;
  for (const std::size_t size : {1, 300, 4096, 70000, 1 << 20}) {
    blocks.push_back(must(pool.allocate(size)));
  }
  EXPECT_EQ(must(pool.allocate(100, 65536)).buffer().address() % 65536, 0U);
  EXPECT_FAILS(pool.allocate(8 * MiB), Errc::exhausted);
  EXPECT_OK(pool.check());
  EXPECT_ON_DOUBLE(cuda_double::calls(nullptr) == calls);
  EXPECT_EQ(current_context(), nullptr);

  use_gpu();
  for (const Block& block : blocks) fill(block.buffer(), block.buffer().size());
  for (const Block& block : blocks) {
    EXPECT_EQ(block.buffer().memory(), Memory::cuda);
    EXPECT_EQ(block.buffer().address() % 256, 0U) << "kernels count on cudaMalloc's alignment";
    EXPECT_TRUE(holds(block.buffer(), block.buffer().size()));
  }
  blocks.clear();
  EXPECT_OK(pool.trim());
  EXPECT_OK(pool.allocate(pool.stats().capacity));
}

TEST_F(GpuPool, ResizeKeepsTheBytesWhenItMoves) {
  use_gpu();
  Pool pool = must(Pool::create({.size = 8 * MiB, .memory = Memory::cuda}));
  Block block = must(pool.allocate(100000));
  const Block neighbour = must(pool.allocate(100000));
  const std::uintptr_t before = block.buffer().address();
  fill(block.buffer(), 1);
  ASSERT_OK(block.resize(2 * MiB));
  EXPECT_NE(block.buffer().address(), before);
  EXPECT_TRUE(holds(must(block.buffer().slice(0, 100000)), 1));
}

TEST_F(GpuPool, LiesOnTheGpuAskedFor) {
  NEEDS_TWO_GPUS();
  CUcontext first = use_gpu(0);
  Pool pool = must(Pool::create({.size = MiB, .memory = Memory::cuda, .device = 1}));
  const Block block = must(pool.allocate(100));
  EXPECT_EQ(block.buffer().device(), 1);
  EXPECT_EQ(must(Buffer::classify(Range::of(block.buffer()).pointer(), 100)).device(), 1);
  EXPECT_EQ(current_context(), first);
}

TEST_F(GpuPool, OfManagedMemoryIsWrittenByTheCpu) {
  Pool pool = must(Pool::create({.size = MiB, .memory = Memory::cuda_managed}));
  const Block block = must(pool.allocate(100));
  block.buffer().writable_bytes()[99] = std::byte{7};
  std::byte seen{};
  ASSERT_OK(copy({&seen, 1}, must(block.buffer().slice(99, 1))));
  EXPECT_EQ(seen, std::byte{7});
}

TEST_F(GpuPool, SaysWhyItCannotBeMade) {
  use_gpu();
  EXPECT_FAILS(Pool::create({.size = free_gpu_bytes() + GiB, .memory = Memory::cuda}),
               Errc::exhausted, "free");
  EXPECT_FAILS(Pool::create({.size = MiB, .memory = Memory::cuda, .device = 99}), Errc::invalid,
               "no GPU 99");
  EXPECT_FAILS(Pool::create({.size = MiB, .memory = Memory::cuda, .shared = true}),
               Errc::unsupported, "Endpoint");
}

TEST_F(GpuPool, DoesNotFreeWhatTookItsAddressAfterAReset) {
  Pool pool = must(Pool::create({.size = 2 * MiB, .memory = Memory::cuda}));
  CU(cuDevicePrimaryCtxReset(0));
  use_gpu();
  const Buffer own = allocate_filled(2 * MiB, 1);
  EXPECT_ON_DOUBLE(own.address() == pool.extent().address());
  pool.reset();
  EXPECT_TRUE(holds(own, 1));
}

TEST_F(SharedGpuPool, OneImportServesEveryBlockAndEndsWithThePool) {
  const std::size_t free_at_start = free_gpu_bytes();
  owner.run([](OwnerSide& side) {
    side.pool = must(Pool::create({.size = 64 * MiB, .memory = Memory::cuda}));
  });
  for (std::uint64_t seed = 1; seed <= 10; ++seed) {
    const ExportedBuffer lent = owner.run([=](OwnerSide& side) {
      const Buffer block = side.blocks.emplace_back(must(side.pool.allocate(seed * 999))).buffer();
      fill(block, seed);
      side.exports.clear();
      return side.lend(block);
    });
    EXPECT_TRUE(reads(lent, seed));
  }
  EXPECT_ON_DOUBLE(opens() == 1);
  owner.run([](OwnerSide& side) {
    side.exports.clear();
    side.blocks.clear();
    side.pool.reset();
  });
  EXPECT_TRUE(eventually([&] { return free_gpu_bytes() > free_at_start - 32 * MiB; }));
}

}  // namespace
}  // namespace pinyard::test
