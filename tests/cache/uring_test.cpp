// The io_uring registrar, against the real kernel. These tests run in the guest too.
#include <sys/mman.h>
#include <unistd.h>

#include <vector>

#include <pinyard/process.hpp>
#include <pinyard/registrars/uring.hpp>

#include "cache/fixture.hpp"
#include "support/child.hpp"
#include "support/pattern.hpp"
#include "support/restrictions.hpp"
#include "support/uring.hpp"
#include "support/usage.hpp"

namespace pinyard::test {
namespace {

class Ring {
 public:
  Ring() : status_(io_uring_queue_init(2, &ring_, 0)) {}
  Ring(const Ring&) = delete;
  ~Ring() {
    if (status_ == 0) io_uring_queue_exit(&ring_);
  }

  int status() const { return status_; }
  io_uring& native() { return ring_; }

  Cache<int> cache(unsigned slots, CacheOptions options = {.watch = Watch::manual}) {
    return must(make_cache(must(UringRegistrar::create(ring_, slots)), options));
  }

  // Whether a pattern that the kernel reads through the slot's pinned pages shows in `buffer`.
  bool reads_into(Buffer buffer, int slot) {
    std::vector<std::byte> bytes(buffer.size());
    fill_pattern(bytes, ++seed_);
    const os::Descriptor file = must(os::sealed_memfd("source", bytes.size()));
    EXPECT_EQ(pwrite(file.get(), bytes.data(), bytes.size(), 0), std::ssize(bytes));
    io_uring_prep_read_fixed(io_uring_get_sqe(&ring_), file.get(), Range::of(buffer).pointer(),
                             static_cast<unsigned>(bytes.size()), 0, slot);
    io_uring_submit(&ring_);
    io_uring_cqe* completion = nullptr;
    while (io_uring_wait_cqe(&ring_, &completion) == -EINTR) continue;
    EXPECT_EQ(completion->res, std::ssize(bytes));
    io_uring_cqe_seen(&ring_, completion);
    return has_pattern(buffer.bytes(), seed_);
  }

 private:
  io_uring ring_{};
  int status_;
  std::uint64_t seed_ = 0;
};

class Uring : public testing::Test {
 protected:
  void SetUp() override {
    const Ring probe;
    if (probe.status() != 0) GTEST_SKIP() << "io_uring is denied: " << errno_text(-probe.status());
    if (io_uring_works()) return;
    Ring ring;
    EXPECT_FAILS(UringRegistrar::create(ring.native()), Errc::unsupported, "Linux 5.19");
    GTEST_SKIP() << "this kernel has no sparse buffer tables";
  }

  // Newer kernels do not count root's pins, not even in VmPin.
  static void as_ordinary_user(const std::function<void(Ring&)>& body, std::size_t memlock = MiB) {
    EXPECT_TRUE(in_child([&] {
      limit_memlock(memlock);
      Ring ring;
      ASSERT_EQ(ring.status(), 0);
      body(ring);
    }));
  }

  static bool nothing_is_pinned() {
    return eventually([] { return status_bytes("VmPin") == 0; });
  }
};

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

}  // namespace
}  // namespace pinyard::test
