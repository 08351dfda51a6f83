// What is cached, and what watching must not do to the application. Runs on both kernels.
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdlib>
#include <future>
#include <random>
#include <vector>

#include "support/hole.hpp"
#include "support/usage.hpp"
#include "watch/events/areas.hpp"
#include "watch/fixture.hpp"
#include "watch/userfaultfd/userfault.hpp"
#include "watch/watch.hpp"

namespace pinyard::test {
namespace {

class Watching : public testing::Test {
 protected:
  void SetUp() override { SKIP_WITHOUT_USERFAULTFD(); }

  bool caches_a_page_of(void* block, std::size_t size) {
    return caches_afresh(cache, whole_pages_in(block, size).data());
  }
  bool caches_the_stack() {
    std::array<std::byte, 192 * KiB> local;
    return caches_a_page_of(local.data(), local.size());
  }

  SnapshotCache cache = snapshot_cache();
};

struct QuietListener final : watch::Listener {
  void lost(Range /*unused*/) noexcept override {}
  void clean_up() noexcept override {}
};

TEST_F(Watching, CachesPrivateAnonymousMemoryOfEveryKind) {
  static std::array<std::byte, 512 * KiB> zeroes;
  std::vector<std::byte> small(pages(2));
  std::vector<std::byte> large(40 * MiB);
  const Plot mapped{pages(1)};
  EXPECT_TRUE(caches_a_page_of(small.data(), small.size()));
  EXPECT_TRUE(caches_a_page_of(large.data(), large.size()));
  EXPECT_TRUE(caches_a_page_of(&zeroes[zeroes.size() / 2], zeroes.size() / 2));
  EXPECT_TRUE(caches_afresh(cache, mapped.bytes().data()));
  EXPECT_TRUE(caches_the_stack());
  EXPECT_TRUE(std::async(std::launch::async, [&] { return caches_the_stack(); }).get());
  EXPECT_EQ(cache.stats().unwatched, 0U);
}

TEST_F(Watching, LeavesTheGateOpenForTheInlinedHit) {
  SKIP_WITHOUT_HOOKS();
  static QuietListener listener;
  const auto gate = must(watch::subscribe(listener, Watch::automatic));
  const Plot plot{pages(1)};
  ASSERT_TRUE(caches_afresh(cache, plot.bytes().data()));
  EXPECT_TRUE(eventually([&] { return gate.is_open(); }));
}

// A guest runs these in one process, and the tests up to here need one that has made no raw call.
TEST_F(Watching, StopsCachingBuffersThatDieAfterOneUseUntilOneComesAgain) {
  SKIP_WITHOUT_HOOKS();
  const Plot plot{pages(1)};
  const auto use_once = [&](Via via) {
    const std::uint64_t word = stamp(plot.bytes().data());
    const auto held = must(cache.acquire(plot.bytes(), Access::all));
    EXPECT_EQ(held.key(), word);
    map(via, pages(1), plot.bytes().data(), MAP_FIXED);
    return held.stale();
  };
  for (int round = 0; round < 100; ++round) EXPECT_TRUE(use_once(Via::libc));
  EXPECT_GT(cache.stats().unwatched, 50U);
  EXPECT_FAILS(cache.acquire(pages_with_a_hole(), Access::all), Errc::invalid, "not mapped");

  use_once(Via::instruction);
  EXPECT_TRUE(caches_afresh(cache, plot.bytes().data()));
  EXPECT_TRUE(follows_an_unmap(cache, Via::instruction));
}

TEST_F(Watching, CachesARangeThatSpansSeveralAreas) {
  const Plot plot{pages(3)};
  ASSERT_EQ(madvise(&plot.bytes()[pages(1)], pages(1), MADV_DONTDUMP), 0);
  ASSERT_OK(cache.acquire(plot.bytes(), Access::all));
  EXPECT_TRUE(cache.find(plot.bytes(), Access::all));
  map(Via::instruction, pages(1), &plot.bytes()[pages(2)], MAP_FIXED);
  EXPECT_FALSE(cache.find(plot.bytes(), Access::all));
}

TEST_F(Watching, RefusesARangeWithAHole) {
  ASSERT_TRUE(follows_an_unmap(cache));
  EXPECT_FAILS(cache.acquire(pages_with_a_hole(), Access::all), Errc::invalid, "not mapped");
}

TEST_F(Watching, MarksOnlyWhatWasLostAsStale) {
  for (const Via via : {Via::libc, Via::instruction}) {
    const Plot plot{pages(4)};
    const auto kept = must(cache.acquire(plot.bytes().first(pages(1)), Access::all));
    const auto lost = must(cache.acquire(plot.bytes().last(pages(1)), Access::all));
    const long address = call(via, SYS_mremap, plot.bytes().data(), std::ssize(plot.bytes()),
                              static_cast<long>(pages(2)));
    ASSERT_EQ(address, reinterpret_cast<long>(plot.bytes().data()));
    refill(plot.bytes().last(pages(2)));
    call(via, SYS_madvise, plot.bytes().data(), 1, MADV_WILLNEED);
    EXPECT_EQ(call(via, SYS_munmap, plot.bytes().data() + 1, 1), -EINVAL);
    EXPECT_FALSE(kept.stale());
    EXPECT_TRUE(lost.stale());
  }
}

TEST_F(Watching, NeverHoldsUpAPageFault) {
  const Plot plot{pages(64)};
  ASSERT_TRUE(caches_afresh(cache, plot.bytes().data()));
  const os::Descriptor zeroes{open("/dev/zero", O_RDONLY | O_CLOEXEC)};
  EXPECT_EQ(read(zeroes.get(), &plot.bytes()[pages(32)], 1), 1) << "a fault inside the kernel";
  for (std::size_t page = 1; page < 64; ++page) stamp(&plot.bytes()[pages(page)]);
  ASSERT_TRUE(caches_the_stack());
  std::memset(alloca(2 * MiB), 1, 2 * MiB);
  EXPECT_TRUE(cache.find(plot.bytes().first(1), Access::none));
}

TEST_F(Watching, LeavesResultsAndErrnoAlone) {
  const Plot plot{pages(4)};
  std::byte* const start = plot.bytes().data();
  ASSERT_TRUE(caches_afresh(cache, start));
  const long page = static_cast<long>(pages(1));
  for (const Via via : {Via::libc, Via::syscall}) {
    EXPECT_EQ(call(via, SYS_munmap, start, 0), -EINVAL);
    EXPECT_EQ(call(via, SYS_munmap, start, -page), -EINVAL);
    EXPECT_EQ(call(via, SYS_madvise, start + 1, page, MADV_DONTNEED), -EINVAL);
    EXPECT_EQ(call(via, SYS_mremap, start, page, 2 * page), -ENOMEM);
    EXPECT_EQ(call(via, SYS_mmap, start, page, read_write, MAP_PRIVATE | MAP_FIXED, -1), -EBADF);
    EXPECT_EQ(
        call(via, SYS_mmap, start, page, read_write, private_anonymous | MAP_FIXED_NOREPLACE, -1),
        -EEXIST);
  }
  EXPECT_TRUE(cache.find(plot.bytes().first(1), Access::none)) << "none of those took a page";
  errno = EDOM;
  ASSERT_EQ(madvise(start, pages(1), MADV_DONTNEED), 0);
  ASSERT_EQ(munmap(start + page, pages(1)), 0);
  EXPECT_EQ(errno, EDOM);
  refill(plot.bytes().subspan(pages(1), pages(1)));
}

// mremap needs its source to be one area, as it would be if nobody watched.
TEST_F(Watching, LetsTheApplicationMoveWhatItMappedInSteps) {
  SKIP_WITHOUT_HOOKS();
  const Plot plot{pages(6)};
  const Bytes reserve = plot.bytes().last(pages(4));
  ASSERT_EQ(mprotect(reserve.data(), reserve.size(), PROT_NONE), 0);
  ASSERT_TRUE(caches_afresh(cache, plot.bytes().data()));
  map(Via::libc, pages(2), reserve.data(), MAP_FIXED);
  ASSERT_TRUE(caches_afresh(cache, &reserve[pages(1)]));
  ASSERT_EQ(mprotect(&reserve[pages(2)], pages(2), read_write), 0);
  stamp(&reserve[pages(3)]);

  void* moved = mremap(plot.bytes().data(), pages(6), pages(60), MREMAP_MAYMOVE);
  ASSERT_NE(moved, MAP_FAILED);
  munmap(moved, pages(60));
}

TEST_F(Watching, LetsTheApplicationMoveWhatWasSplitWhenItWasAcquired) {
  SKIP_WITHOUT_HOOKS();
  const Plot plot{pages(4)};
  std::byte* const start = plot.bytes().data();
  stamp(start);
  ASSERT_EQ(madvise(start, pages(2), MADV_DONTFORK), 0);
  const auto held = must(cache.acquire(plot.bytes().first(1), Access::all));
  ASSERT_EQ(madvise(start, pages(2), MADV_DOFORK), 0);

  void* moved = mremap(start, pages(4), pages(40), MREMAP_MAYMOVE);
  ASSERT_NE(moved, MAP_FAILED);
  EXPECT_TRUE(held.stale());
  munmap(moved, pages(40));
}

// Losses may, if they recur.
TEST_F(Watching, AcquiringNeverSplitsAMapping) {
  const Plot plot{pages(512)};
  std::mt19937 random{1};
  for (int round = 0; round < 1000; ++round) {
    const Bytes part = plot.bytes().subspan(pages(random() % 500), pages(1 + random() % 12));
    ASSERT_OK(cache.acquire(part, Access::all));
    if (round % 3 == 0) cache.invalidate(part);
    if (round % 400 == 0) madvise(part.data(), part.size(), MADV_DONTNEED);
  }
  const Range whole = Range::of(plot.bytes());
  EXPECT_EQ(watch::AreaScan{}.containing(whole.begin).value().range, whole);
}

TEST_F(Watching, KeepsAGrowingHeapInOnePiece) {
  SKIP_WITHOUT_HOOKS();
  ASSERT_TRUE(follows_an_unmap(cache));
  const std::size_t baseline = mapping_count();
  for (int step = 0; step < 100; ++step) {
    sbrk(static_cast<long>(pages(2)));
    ASSERT_TRUE(caches_a_page_of(sbrk(static_cast<long>(pages(2))), pages(2)));
  }
  EXPECT_LT(mapping_count(), baseline + 20);
}

TEST_F(Watching, LeavesAnotherUserfaultfdItsRangeAndItsEvents) {
  ASSERT_TRUE(follows_an_unmap(cache));
  const Plot plot{pages(1)};
  const auto theirs = must(watch::Userfault::open_descriptor());
  uffdio_register request{.range = {Range::of(plot.bytes()).begin, pages(1)},
                          .mode = UFFDIO_REGISTER_MODE_WP};
  ASSERT_EQ(ioctl(theirs.get(), UFFDIO_REGISTER, &request), 0);

  EXPECT_FALSE(caches_afresh(cache, plot.bytes().data()));
  EXPECT_EQ(cache.stats().unwatched, 1U);
  EXPECT_NE(
      watch::cover(Range::of(plot.bytes()), Watch::automatic).reason.find("another userfaultfd"),
      std::string_view::npos);

  const auto unmapping = std::async(std::launch::async, [&] { unmap(Via::libc, plot.bytes()); });
  uffd_msg message{};
  EXPECT_TRUE(eventually([&] { return read(theirs.get(), &message, sizeof message) > 0; }));
  EXPECT_EQ(message.event, UFFD_EVENT_UNMAP);
}

}  // namespace
}  // namespace pinyard::test
