// A cache of a million regions of ordinary memory, under the watcher.
#include <sys/mman.h>

#include <vector>

#include "cache/fixture.hpp"
#include "scale/footprint.hpp"
#include "support/userfaultfd.hpp"

namespace pinyard::test {
namespace {

struct AddressRegistrar {
  using Key = std::uintptr_t;

  static Result<Key> pin(const PinRequest& request) { return request.range.address(); }
  static void unpin(Key /*key*/) {}
};

class MillionRegions : public testing::Test {
 protected:
  static constexpr std::size_t count = 1'000'000;

  void SetUp() override {
    if (!userfaultfd_works()) GTEST_SKIP() << "userfaultfd is denied or too old here";
    use(cache, region(0));
    ASSERT_EQ(cache.stats().unwatched, 0U);
  }

  // A page lies between each two, so that none merge.
  Buffer region(std::size_t index) const {
    return {Memory::host, memory.range().begin + 2 * index * page, page};
  }

  void register_all() {
    for (std::size_t index = 0; index < count; ++index) use(cache, region(index));
  }

  os::Mapping memory =
      must(os::Mapping::create({.size = 2 * count * page, .flags = MAP_NORESERVE}));
  Cache<std::uintptr_t> cache =
      must(make_cache(AddressRegistrar{}, {.max_bytes = SIZE_MAX, .max_entries = SIZE_MAX}));
};

TEST_F(MillionRegions, AreCachedAndGoWithTheirPages) {
  const Footprint footprint;
  register_all();
  footprint.expect_at_most(page == 4096 ? 130 : 1000, count, "regions");
  EXPECT_EQ(cache.stats().entries, count);

  ASSERT_EQ(::madvise(memory.data(), memory.size() / 2, MADV_DONTNEED), 0);
  std::size_t wrong = 0;
  for (std::size_t index = 0; index < count; ++index) {
    const auto found = cache.find(region(index), Access::none);
    wrong += (found ? found.key() : 0) != (index < count / 2 ? 0 : region(index).address());
  }
  EXPECT_EQ(wrong, 0U);
  EXPECT_EQ(cache.stats().invalidations, count / 2);
  EXPECT_EQ(cache.evict(), count / 2 * page);
}

// Each invalidation reads whatever records the holds, so that must not grow with their number.
TEST_F(MillionRegions, AreHeldAtOnceInNoFurtherMemory) {
  constexpr std::size_t stride = 1000;
  register_all();
  std::vector<Registration<std::uintptr_t>> held(count);
  const Footprint footprint;
  for (std::size_t index = 0; index < count; ++index) held[index] = hold(cache, region(index));
  footprint.expect_at_most(4, count, "holds");
  EXPECT_EQ(cache.stats().misses, count);

  for (std::size_t index = 0; index < count; index += stride) cache.invalidate(region(index));
  EXPECT_EQ(cache.evict(), 0U);
  EXPECT_EQ(cache.stats().entries, count);
  std::size_t wrong = 0;
  for (std::size_t index = 0; index < count; index += stride / 10) {
    wrong += held[index].stale() != (index % stride == 0);
  }
  EXPECT_EQ(wrong, 0U);
  held.clear();
  EXPECT_EQ(cache.stats().entries, count - count / stride);
  EXPECT_OK(cache.close());
}

}  // namespace
}  // namespace pinyard::test
