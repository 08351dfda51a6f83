// A registration cache in the same process, with io_uring as the device that pins pages.
#include <pinyard/cache.hpp>
#include <pinyard/registrars/uring.hpp>

#include "guest.hpp"

namespace pinyard::test {
namespace {

class PinnedBlock : public testing::TestWithParam<Watch> {
 protected:
  void SetUp() override {
    if (io_uring_queue_init(4, &ring_, 0) != 0) GTEST_SKIP() << "io_uring is denied";
    auto registrar = UringRegistrar::create(ring_, 16);
    if (!registrar) GTEST_SKIP() << registrar.error().message();
    cache_ = make_cache(std::move(*registrar), {.watch = GetParam()}).value();
    ASSERT_EQ(::pipe(pipe_.data()), 0);
  }

  // Writes a pattern, and has the device read it from the pages that it has pinned.
  void expect_current(std::span<std::byte> page, std::uint64_t seed) {
    fill_pattern(page, seed);
    const auto pinned = cache_.acquire(page, Access::all).value();
    io_uring_prep_write_fixed(io_uring_get_sqe(&ring_), pipe_[1], page.data(),
                              static_cast<unsigned>(page.size()), 0, pinned.key());
    io_uring_cqe* completion = nullptr;
    ASSERT_TRUE(io_uring_submit(&ring_) == 1 && io_uring_wait_cqe(&ring_, &completion) == 0);
    ASSERT_EQ(completion->res, std::ssize(page));
    io_uring_cqe_seen(&ring_, completion);
    std::vector<std::byte> seen(page.size());
    ASSERT_EQ(::read(pipe_[0], seen.data(), seen.size()), std::ssize(seen));
    EXPECT_TRUE(has_pattern(seen, seed)) << seed;
  }

 private:
  io_uring ring_{};
  Cache<UringRegistrar::Key> cache_;
  std::array<int, 2> pipe_{};
};

TEST_P(PinnedBlock, IsNeverStaleAfterItsPagesWentBack) {
  const Heaped warm{MiB};
  expect_current(warm.bytes().first(4 * KiB), 1);
  Heaped block{40 * MiB};
  const std::span page = block.bytes().first(4 * KiB);
  ASSERT_TRUE(is_shared(page.data()));
  expect_current(page, 2);
  block.reset();
  block = Heaped{40 * MiB};
  ASSERT_EQ(block.data(), page.data());
  expect_current(page, 3);
  ASSERT_EQ(::madvise(page.data(), page.size(), MADV_DONTNEED), 0);
  EXPECT_TRUE(is_zeroes(page));
  expect_current(page, 4);
  EXPECT_TRUE(in_child([&] { fill_pattern(page, 5); }));
  expect_current(page, 6);
}

INSTANTIATE_TEST_SUITE_P(Pins, PinnedBlock, testing::Values(Watch::automatic, Watch::strict));

}  // namespace
}  // namespace pinyard::test
