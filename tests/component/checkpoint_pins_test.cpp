// Checkpoints of a process that uses all three verbs, with pages really pinned by io_uring.
#include <gtest/gtest.h>
#include <sys/mman.h>

#include <filesystem>

#include <pinyard/pinyard.hpp>
#include <pinyard/registrars/uring.hpp>

#include "base/arithmetic.hpp"
#include "base/failure.hpp"
#include "os/mapping.hpp"
#include "support/child.hpp"
#include "support/files.hpp"
#include "support/pattern.hpp"
#include "support/restrictions.hpp"
#include "support/results.hpp"
#include "support/usage.hpp"

namespace pinyard::test {
namespace {

std::size_t library_threads() {
  std::size_t count = 0;
  for (const auto& task : std::filesystem::directory_iterator{"/proc/self/task"}) {
    const auto name = os::read_file((task.path() / "comm").string(), 64);
    count += name && name->starts_with("pinyard");
  }
  return count;
}

std::size_t pinned_bytes() { return status_bytes("VmPin"); }

struct Busy {
  explicit Busy(io_uring& ring) : cache{must(make_cache(must(UringRegistrar::create(ring, 16))))} {
    fill_pattern(block.buffer().writable_bytes(), 1);
    must(cache.acquire(heap(), Access::local_write));
    must(cache.acquire(block.buffer(), Access::local_write, {.keep = Keep::persistent}));
    must(peer.map(loan.handle(), Access::remote_read));
  }

  Buffer heap() const { return {pages.data(), pages.size()}; }

  Result<void> read_loan(Peer& from, Wire handle) const {
    std::vector<std::byte> bytes(block.buffer().size());
    PINYARD_TRY(from.read(handle, 0, bytes));
    EXPECT_TRUE(has_pattern(bytes, 1));
    return {};
  }

  // The watcher has started again if it notices a remap.
  void expect_a_working_cache() {
    ASSERT_OK(cache.acquire(heap(), Access::local_write));
    EXPECT_GE(pinned_bytes(), heap().size());
    EXPECT_TRUE(cache.find(heap(), Access::local_write));
    ASSERT_NE(::mmap(pages.data(), pages.size(), PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
              MAP_FAILED);
    EXPECT_FALSE(cache.find(heap(), Access::local_write));
  }

  os::Mapping pages = must(os::Mapping::create({.size = 256 * KiB}));
  Pool pool = must(Pool::create({.size = 1 * MiB, .shared = true}));
  Block block = must(pool.allocate(64 * KiB));
  Cache<int> cache;
  Endpoint endpoint = must(Endpoint::create());
  Export loan = must(endpoint.share(block.buffer(), Access::remote_read));
  Peer peer = must(endpoint.connect(endpoint.address()));
};

class CheckpointWithPins : public testing::Test {
 protected:
  void SetUp() override {
    io_uring ring{};
    if (io_uring_queue_init(2, &ring, 0) != 0) GTEST_SKIP() << "io_uring is denied here";
    io_uring_queue_exit(&ring);
  }

  // The kernel counts pins in VmPin only for a user whom the limit binds.
  static void as_a_busy_user(void (*body)(Busy&)) {
    EXPECT_TRUE(in_child([&] {
      limit_memlock(8 * MiB);
      io_uring ring{};
      ASSERT_EQ(io_uring_queue_init(2, &ring, 0), 0);
      Busy busy{ring};
      ASSERT_GE(pinned_bytes(), 320 * KiB);
      ASSERT_GT(library_threads(), 0U);
      body(busy);
    }));
  }

  // Before Linux 6.4 io_uring unpins a moment later, and a joined thread can linger in /proc.
  static void prepare() {
    ASSERT_OK(checkpoint(Checkpoint::prepare));
    EXPECT_TRUE(eventually([] { return pinned_bytes() == 0; })) << pinned_bytes();
    EXPECT_TRUE(eventually([] { return library_threads() == 0; }));
  }
};

TEST_F(CheckpointWithPins, PrepareUnpinsAndResumeCarriesOn) {
  as_a_busy_user([](Busy& busy) {
    for (int round = 0; round < 3; ++round) {
      prepare();
      EXPECT_EQ(busy.cache.stats().entries, 0U);
      EXPECT_FAILS(busy.cache.acquire(busy.heap(), Access::local_write), Errc::busy, "checkpoint");
      EXPECT_FAILS(busy.peer.map(busy.loan.handle(), Access::remote_read), Errc::busy);
      EXPECT_FAILS(busy.read_loan(busy.peer, busy.loan.handle()), Errc::busy);
      EXPECT_FAILS(Endpoint::create(), Errc::busy, "checkpoint");

      ASSERT_OK(checkpoint(Checkpoint::resume));
      busy.expect_a_working_cache();
      EXPECT_OK(busy.read_loan(busy.peer, busy.loan.handle()));
      EXPECT_OK(Pool::attach(busy.pool.descriptor()));
    }
  });
}

TEST_F(CheckpointWithPins, WhatIsHeldRefusesItAndNothingChanges) {
  as_a_busy_user([](Busy& busy) {
    const std::size_t pinned = pinned_bytes();
    const std::size_t threads = library_threads();
    {
      const auto held = must(busy.cache.acquire(busy.heap(), Access::local_write));
      EXPECT_FAILS(checkpoint(Checkpoint::prepare), Errc::busy, "registration");
    }
    {
      const View view = must(busy.peer.map(busy.loan.handle(), Access::remote_read));
      EXPECT_FAILS(checkpoint(Checkpoint::prepare), Errc::busy, "View");
    }
    EXPECT_EQ(pinned_bytes(), pinned);
    EXPECT_EQ(library_threads(), threads);
    EXPECT_TRUE(busy.cache.find(busy.heap(), Access::local_write));
    EXPECT_OK(busy.read_loan(busy.peer, busy.loan.handle()));
    prepare();
  });
}

TEST_F(CheckpointWithPins, RestartMakesOldHandlesStale) {
  as_a_busy_user([](Busy& busy) {
    const std::vector old_address(busy.endpoint.address().begin(), busy.endpoint.address().end());
    const std::vector old_handle(busy.loan.handle().begin(), busy.loan.handle().end());
    prepare();
    ASSERT_OK(checkpoint(Checkpoint::restart));

    EXPECT_FALSE(busy.read_loan(busy.peer, old_handle));
    EXPECT_FALSE(busy.endpoint.connect(old_address));
    Peer peer = must(busy.endpoint.connect(busy.endpoint.address()));
    EXPECT_FAILS(busy.read_loan(peer, old_handle), Errc::stale);
    const Export loan = must(busy.endpoint.share(busy.block.buffer(), Access::remote_read));
    EXPECT_OK(busy.read_loan(peer, loan.handle()));
    EXPECT_OK(busy.pool.check());
    busy.expect_a_working_cache();
  });
}

}  // namespace
}  // namespace pinyard::test
