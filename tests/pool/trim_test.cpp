#include <pinyard/cache.hpp>

#include "base/format.hpp"
#include "os/mapping.hpp"
#include "pool/fixtures.hpp"
#include "pool/inspect.hpp"
#include "support/pattern.hpp"
#include "support/usage.hpp"

namespace pinyard::test {
namespace {

// A double that pins nothing. Pages that were given back would read as zeroes, which is the judge.
struct AcceptingRegistrar {
  using Key = int;
  Result<Key> pin(const PinRequest&) { return 0; }
  void unpin(Key) {}
};

std::size_t resident_in_file() {
  return must(pool::inspect(must(pool::pools_of(::getpid())).at(0))).resident;
}

void use_and_free(Pool& pool) {
  std::vector<Block> blocks;
  for (std::size_t size = 64; size <= 8 * MiB; size *= 2) {
    for (std::size_t total = 0; total < 2 * MiB; total += size) {
      std::memset(blocks.emplace_back(must(pool.allocate(size))).buffer().writable_bytes().data(),
                  1, size);
    }
  }
}

TEST(Trim, ReturnsASharedPoolToItsEmptySizeThoughAnIdleMemberFreedTheBlocks) {
  Pool pool = shared_pool(256 * MiB);
  Child member{[&](Link& link) {
    Pool own = attach_to(pool);
    link.signal();
    link.await();
    use_and_free(own);
    link.signal();
    link.await();
  }};
  member.link().await();
  const std::size_t empty = resident_in_file();
  member.link().signal();
  member.link().await();
  ASSERT_GT(resident_in_file(), 40 * MiB);
  EXPECT_GT(must(pool.trim()), 40 * MiB);
  EXPECT_LE(resident_in_file(), empty + std::max(empty / 20, os::page_size()));
  EXPECT_EQ(must(pool.trim()), 0U);
  EXPECT_TRUE(is_whole(pool));
}

TEST(Trim, EmptiesAPrivatePoolAndSparesLiveBlocks) {
  for (const Heap heap : {Heap::slab, Heap::range}) {
    Pool pool = must(Pool::create({.size = 256 * MiB, .heap = heap}));
    const Block live = must(pool.allocate(5000));
    fill_pattern(live.buffer().writable_bytes(), 1);
    use_and_free(pool);
    const std::size_t before = status_bytes("RssAnon");
    EXPECT_GT(must(pool.trim()), 40 * MiB);
    EXPECT_GT(before - status_bytes("RssAnon"), 38 * MiB);
    EXPECT_TRUE(has_pattern(live.buffer().bytes(), 1));
    EXPECT_OK(pool.check());
  }
}

TEST(Trim, SparesThePagesThatAnyLiveMemberHasRegistered) {
  Pool pool = shared_pool(64 * MiB);
  const auto part = [](const Pool& of, std::size_t index) {
    return must(of.extent().slice(index * 8 * MiB + 4096, MiB));
  };
  for (const std::size_t index : {0, 1, 2}) fill_pattern(part(pool, index).writable_bytes(), index);
  Child member{[&](Link& link) {
    const Pool own = attach_to(pool);
    auto cache = must(make_cache(AcceptingRegistrar{}));
    must(cache.acquire(part(own, 0), Access::all));
    const auto held = must(cache.acquire(part(own, 1), Access::all, {.keep = Keep::bypass}));
    link.signal();
    link.await();
    EXPECT_TRUE(cache.find(part(own, 0), Access::all));
    EXPECT_FALSE(held.stale());
    cache.evict();
    link.send_value(testing::Test::HasFailure());
    link.await();
  }};
  const auto is_kept = [&](std::size_t index) {
    return has_pattern(part(pool, index).bytes(), index);
  };
  member.link().await();
  must(pool.trim());
  EXPECT_TRUE(is_kept(0) && is_kept(1) && !is_kept(2));
  member.link().signal();
  EXPECT_FALSE(member.link().receive_value<bool>());
  must(pool.trim());
  EXPECT_TRUE(!is_kept(0) && is_kept(1));
  member.kill();
  must(pool.trim());
  EXPECT_FALSE(is_kept(1));
}

TEST(Extent, RegisteredOnceServesEveryBlockUntilThePoolEnds) {
  Pool pool = shared_pool(4 * MiB);
  auto cache = must(make_cache(AcceptingRegistrar{}));
  const auto whole = must(cache.acquire(pool.extent(), Access::all));
  for (const std::size_t size : {1UL, 5000UL, 2 * MiB}) {
    EXPECT_TRUE(cache.find(must(pool.allocate(size)).buffer(), Access::all));
  }
  must(pool.trim());
  EXPECT_FALSE(whole.stale());
  pool.reset();
  EXPECT_TRUE(whole.stale());
}

}  // namespace
}  // namespace pinyard::test
