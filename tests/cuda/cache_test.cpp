// The registration cache on GPU memory.
#include <vector>

#include "base/range.hpp"
#include "cuda/gpu.hpp"

namespace pinyard::test {
namespace {

// A registration's key is its number, from 0.
struct PinLog {
  std::vector<Buffer> pinned;
  std::vector<std::size_t> unpinned;
};

struct LoggingRegistrar {
  using Key = std::size_t;

  Result<Key> pin(const PinRequest& request) const {
    log->pinned.push_back(request.range);
    return log->pinned.size() - 1;
  }
  void unpin(Key key) const { log->unpinned.push_back(key); }

  PinLog* log;
};

class GpuCache : public GpuTest {
 protected:
  GpuCache() { use_gpu(); }
  std::size_t key_of(Buffer buffer) {
    return must(cache.acquire(buffer, Access::local_write)).key();
  }

  PinLog log;
  Cache<std::size_t> cache = must(make_cache(LoggingRegistrar{&log}));
};

TEST_F(GpuCache, RegistersTheWholeAllocationOnce) {
  const Buffer all = allocate(4 * MiB);
  EXPECT_EQ(key_of(must(all.slice(MiB, 100))), 0U);
  EXPECT_EQ(key_of(must(all.slice(3 * MiB, MiB))), 0U);
  EXPECT_TRUE(cache.find(all, Access::local_write));
  ASSERT_EQ(log.pinned.size(), 1U);
  EXPECT_EQ(Range::of(log.pinned[0]), Range::of(all));
  EXPECT_EQ(log.pinned[0].memory(), Memory::cuda);

  unsigned synchronous = 0;
  CU(cuPointerGetAttribute(&synchronous, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, all.address()));
  EXPECT_EQ(synchronous, 1U);
}

TEST_F(GpuCache, GivesAPeerOnlyThePagesAskedFor) {
  const Buffer tensor = must(allocate(4 * MiB).slice(MiB, MiB));
  EXPECT_EQ(Range::of(must(cache.acquire(tensor, Access::remote_read)).range()), Range::of(tensor));
}

TEST_F(GpuCache, ANewAllocationAtTheSameAddressMisses) {
  const Buffer old = allocate(2 * MiB);
  EXPECT_EQ(key_of(old), 0U);
  release(old);
  const Buffer fresh = allocate(2 * MiB);
  EXPECT_ON_DOUBLE(fresh.address() == old.address());
  EXPECT_FALSE(cache.find(fresh, Access::local_write));
  EXPECT_EQ(key_of(fresh), 1U);
  EXPECT_ON_DOUBLE(log.unpinned == std::vector<std::size_t>{0});
}

TEST_F(GpuCache, AHeldRegistrationOfFreedMemoryIsStaleAndCoexistsWithTheNew) {
  const Buffer old = allocate(2 * MiB);
  auto held = must(cache.acquire(old, Access::local_write));
  release(old);
  EXPECT_EQ(key_of(allocate(2 * MiB)), 1U);
  EXPECT_TRUE(held.stale());
  EXPECT_TRUE(log.unpinned.empty());
  held.reset();
  EXPECT_ON_DOUBLE(log.unpinned == std::vector<std::size_t>{0});
}

TEST_F(GpuCache, SmallAllocationsInOnePageAreKeptApart) {
  const Buffer first = allocate(512);
  const Buffer second = allocate(512);
  for (int round = 0; round < 3; ++round) {
    EXPECT_EQ(key_of(first), 0U);
    EXPECT_EQ(key_of(second), 1U);
  }
}

TEST_F(GpuCache, ReplacingAnySegmentOfVirtualMemoryMisses) {
  const Buffer all = allocate_virtual(3);
  EXPECT_EQ(key_of(all), 0U);
  EXPECT_EQ(key_of(all), 0U);
  unmap_segment(all.address() + segment_size());
  EXPECT_FAILS(cache.acquire(all, Access::local_write), Errc::invalid, "no GPU memory");
  map_segment(all.address() + segment_size());
  EXPECT_EQ(key_of(all), 1U);
}

TEST_F(GpuCache, APartOfVirtualMemoryDoesNotMakeTheWholeStale) {
  const Buffer all = allocate_virtual(2);
  const auto whole = must(cache.acquire(all, Access::local_write));
  const std::size_t part = key_of(must(all.slice(0, 100)));
  EXPECT_FALSE(whole.stale());
  EXPECT_EQ(key_of(all), whole.key());
  EXPECT_EQ(key_of(must(all.slice(0, 100))), part);
}

TEST_F(GpuCache, RegistrationsOfFreedMemoryDoNotPileUp) {
  const Buffer all = allocate_virtual(32);
  for (std::size_t offset = 0; offset < all.size(); offset += segment_size()) {
    key_of(must(all.slice(offset, 1)));
    unmap_segment(all.address() + offset);
  }
  EXPECT_EQ(log.pinned.size(), 32U);
  EXPECT_GE(log.unpinned.size(), 28U);
}

TEST_F(GpuCache, RefusesFreedMemoryAndOverruns) {
  const Buffer buffer = allocate(2 * MiB);
  EXPECT_FAILS(cache.acquire(gpu_buffer(buffer.address(), 2 * MiB + 1), Access::local_write),
               Errc::invalid, "past the end");
  EXPECT_EQ(key_of(buffer), 0U);
  release(buffer);
  EXPECT_FAILS(cache.acquire(buffer, Access::local_write), Errc::invalid, "no GPU memory");
}

TEST_F(GpuCache, EveryBlockOfAGpuPoolIsAHit) {
  Pool pool = must(Pool::create({.size = 8 * MiB, .memory = Memory::cuda}));
  const Block first = must(pool.allocate(MiB));
  const Block second = must(pool.allocate(100));
  EXPECT_EQ(key_of(first.buffer()), key_of(second.buffer()));
}

}  // namespace
}  // namespace pinyard::test
