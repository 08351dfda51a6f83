// The io_uring registrar, against the real kernel. These tests run in the guest too.
#include <fcntl.h>
#include <gmock/gmock-matchers.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/vfs.h>

#include <pinyard/process.hpp>

#include "cache/ring.hpp"

namespace pinyard::test {
namespace {

TEST_F(Uring, SlotsAreRecycledAndNameTheRightPages) {
  as_ordinary_user([](Ring& ring) {
    const auto memory = map_pages(40);
    auto cache = ring.cache(4);
    for (std::size_t i = 0; i < 40; ++i) {
      const Buffer buffer = must(part(memory, i % 20 * 2, 2).slice(100, page));
      EXPECT_TRUE(ring.reads_into(buffer, hold(cache, buffer, Access::local_write).key()));
    }
    std::vector<Registration<int>> held;
    for (std::size_t i = 0; i < 4; ++i) held.push_back(hold(cache, part(memory, 2 * i, 1)));
    EXPECT_FAILS(cache.acquire(part(memory, 20, 1), Access::none), Errc::exhausted, "registrar's");
    held.clear();
    EXPECT_OK(cache.close());
    EXPECT_TRUE(nothing_is_pinned());
    EXPECT_OK(UringRegistrar::create(ring.native())) << "the table must have been given back";
  });
}

TEST_F(Uring, RefusesWhatTheKernelWould) {
  as_ordinary_user([](Ring& ring) {
    EXPECT_FAILS(UringRegistrar::create(ring.native(), 0), Errc::invalid, "16384");
    auto cache = ring.cache(1);
    EXPECT_FAILS(UringRegistrar::create(ring.native()), Errc::busy);
    EXPECT_FAILS(cache.acquire(pages(0, GiB / page + 1), Access::none), Errc::invalid, "1 GiB");
    const Buffer below_every_mapping{Memory::host, page, page};
    EXPECT_FAILS(cache.acquire(below_every_mapping, Access::none), Errc::invalid, "not all mapped");
    const auto memory = map_pages(2);
    ASSERT_EQ(mprotect(memory.data() + page, page, PROT_READ), 0);
    EXPECT_FAILS(cache.acquire(whole(memory), Access::local_write), Errc::invalid, "rights");
    EXPECT_TRUE(nothing_is_pinned());
    EXPECT_OK(cache.acquire(part(memory, 0, 1), Access::local_write));
  });
}

TEST_F(Uring, EvictsAtTheMemlockLimitAndThenNamesIt) {
  const auto body = [](Ring& ring) {
    const auto memory = map_pages(32);
    auto cache = ring.cache(64, {.max_bytes = GiB, .watch = Watch::manual});
    for (std::size_t i = 0; i < 3; ++i) {
      const Buffer buffer = must(part(memory, 6 * i, 6).slice(9, 5 * page));
      EXPECT_TRUE(ring.reads_into(buffer, hold(cache, buffer).key()));
    }
    EXPECT_GT(cache.stats().evictions, 0U);
    EXPECT_FAILS(cache.acquire(whole(memory), Access::none), Errc::exhausted, "ulimit -l");
  };
  as_ordinary_user(body, 16 * page);
}

TEST_F(Uring, NothingIsPinnedAtACheckpoint) {
  as_ordinary_user([](Ring& ring) {
    const auto memory = map_pages(4);
    auto cache = ring.cache(4);
    use(cache, whole(memory));
    EXPECT_EQ(status_bytes("VmPin"), memory.size());
    ASSERT_OK(checkpoint(Checkpoint::prepare));
    EXPECT_TRUE(nothing_is_pinned());
    ASSERT_OK(checkpoint(Checkpoint::restart));
    EXPECT_TRUE(ring.reads_into(whole(memory), hold(cache, whole(memory)).key()));
  });
}

TEST_F(Uring, AMappedDiskFileIsNamed) {
  const auto file = os::open_file(".", O_TMPFILE | O_RDWR, 0600);
  struct statfs system {};
  if (!file || fstatfs(file->get(), &system) != 0 || system.f_type == TMPFS_MAGIC) {
    GTEST_SKIP() << "the working folder takes no temporary file on a disk";
  }
  ASSERT_OK(os::resize_file(file->get(), page));
  const auto mapping = must(os::Mapping::create({.size = page, .fd = file->get()}));
  Ring ring;
  auto cache = ring.cache(1, {});
  ASSERT_EQ(mprotect(mapping.data(), page, PROT_READ), 0);
  EXPECT_FAILS(cache.acquire(whole(mapping), Access::none), Errc::invalid, "mapped file");
  ASSERT_EQ(mprotect(mapping.data(), page, PROT_READ | PROT_WRITE), 0);
  const auto pinned = cache.acquire(whole(mapping), Access::local_write);
  if (pinned) return;  // a file system that does not track dirty pages
  EXPECT_THAT(std::string{pinned.error().message()}, testing::HasSubstr("mapped file"));
  EXPECT_THAT(std::string{pinned.error().message()},
              testing::Not(testing::HasSubstr("Bad address")));
}

TEST_F(Uring, AMemoryFileWithoutRightsIsNotCalledADiskFile) {
  const os::Descriptor file = must(os::sealed_memfd("frames", page));
  const auto mapping = must(os::Mapping::create({.size = page, .fd = file.get()}));
  ASSERT_EQ(mprotect(mapping.data(), page, PROT_READ), 0);
  Ring ring;
  EXPECT_FAILS(ring.cache(1).acquire(whole(mapping), Access::none), Errc::invalid, "rights");
}

}  // namespace
}  // namespace pinyard::test
