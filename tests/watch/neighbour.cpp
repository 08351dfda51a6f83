#include "watch/neighbour.hpp"

#include "os/library.hpp"
#include "watch/fixture.hpp"
#include "watch/modules/neighbour.hpp"

namespace pinyard::test {
namespace {

struct Neighbour {
  explicit Neighbour(const char* module) {
    const auto library = must(os::Library::open(module));
    library.bind(start, "neighbour_start").value();
    library.bind(register_page, "neighbour_register").value();
    library.bind(stop, "neighbour_stop").value();
  }

  decltype(&neighbour_start) start = nullptr;
  decltype(&neighbour_register) register_page = nullptr;
  decltype(&neighbour_stop) stop = nullptr;
};

void expect_both_to_see(const Neighbour& neighbour, SnapshotCache& cache, void (*replace)(Bytes)) {
  const Plot plot{pages(1)};
  void* const page = plot.bytes().data();
  ASSERT_TRUE(caches_afresh(cache, page));
  const std::uint64_t before = neighbour.register_page(page);
  ASSERT_EQ(neighbour.register_page(page), before) << "the neighbour does not cache";
  replace(plot.bytes());
  EXPECT_NE(neighbour.register_page(page), before) << "the neighbour is stale";
  EXPECT_TRUE(caches_afresh(cache, page));
}

}  // namespace

void expect_coexistence(const char* module, Order order, Watch mode) {
  auto cache = snapshot_cache(mode);
  if (order == Order::pinyard_first) {
    ASSERT_TRUE(follows_an_unmap(cache));
  }
  const Neighbour neighbour{module};
  ASSERT_TRUE(neighbour.start());
  expect_both_to_see(neighbour, cache, [](Bytes page) {
    unmap(Via::libc, page);
    refill(page);
  });
  expect_both_to_see(neighbour, cache,
                     [](Bytes page) { madvise(page.data(), page.size(), MADV_DONTNEED); });
  EXPECT_OK(must(watch::start_watcher()).hooks);

  neighbour.stop();
  EXPECT_TRUE(follows_an_unmap(cache));
  EXPECT_OK(must(watch::start_watcher()).hooks);
}

}  // namespace pinyard::test
