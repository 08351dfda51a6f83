#include <pinyard/pmr.hpp>

#include <map>

#include "base/range.hpp"
#include "support/results.hpp"

namespace pinyard::test {
namespace {

TEST(PoolResource, ContainersLiveInThePoolAndGiveItBack) {
  Pool pool = must(Pool::create({.size = 16 * MiB, .shared = true}));
  PoolResource resource{pool};
  {
    std::pmr::map<int, std::pmr::string> names{&resource};
    for (int i = 0; i < 1000; ++i) names[i].assign(100 + i, 'n');
    EXPECT_TRUE(Range::of(pool.extent()).contains(Range::of(names[999])));
    EXPECT_GT(pool.stats().used, 500'000U);
  }
  EXPECT_EQ(pool.stats().used, 0U);
}

TEST(PoolResource, MeetsAlignmentAndThrowsWhenItCannot) {
  Pool pool = must(Pool::create({.size = MiB}));
  PoolResource resource{pool};
  void* nothing = resource.allocate(0, 4096);
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(nothing) % 4096, 0U);
  resource.deallocate(nothing, 0, 4096);
  EXPECT_THROW(static_cast<void>(resource.allocate(64 * MiB)), std::bad_alloc);

  Pool window = must(Pool::over({Memory::mmio, 2 * MiB, MiB}));
  EXPECT_THROW(static_cast<void>(PoolResource{window}.allocate(1)), std::bad_alloc);
  EXPECT_EQ(window.stats().used, 0U);
}

}  // namespace
}  // namespace pinyard::test
