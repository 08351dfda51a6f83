// An io_uring that shows which pages a slot names.
#pragma once

#include <sys/prctl.h>
#include <unistd.h>

#include <vector>

#include <pinyard/registrars/uring.hpp>

#include "cache/fixture.hpp"
#include "support/child.hpp"
#include "support/pattern.hpp"
#include "support/restrictions.hpp"
#include "support/uring.hpp"
#include "support/usage.hpp"

namespace pinyard::test {

class Ring {
 public:
  explicit Ring(unsigned flags = 0) : status_(io_uring_queue_init(2, &ring_, flags)) {}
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
    io_uring_submit_and_wait(&ring_, 1);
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
      // A mapping may merge with its neighbour into a huge page, and io_uring charges for all of
      // it.
      ASSERT_EQ(prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0), 0);
      Ring ring;
      ASSERT_EQ(ring.status(), 0);
      body(ring);
    }));
  }

  static bool nothing_is_pinned() {
    return eventually([] { return status_bytes("VmPin") == 0; });
  }
};

}  // namespace pinyard::test
