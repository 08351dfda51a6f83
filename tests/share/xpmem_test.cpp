// What is particular to XPMEM. Xpmem.* also runs on the real module; XpmemDouble.* counts calls.
#include <sys/auxv.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>

#include "base/sanitizers.hpp"
#include "owner.hpp"
#include "share/protocol/export_table.hpp"
#include "support/restrictions.hpp"
#include "xpmem_double.hpp"

namespace pinyard::test {
namespace {

void touch_a_missing_page() {
  const rlimit no_core{0, 0};
  ::setrlimit(RLIMIT_CORE, &no_core);
  const auto file = must(os::sealed_memfd("empty", 0));
  const auto mapping = must(os::Mapping::create({.size = 1, .fd = file.get()}));
  *static_cast<volatile std::byte*>(mapping.data()) = {};
}

TEST(Xpmem, OtherBusErrorsStillKillOrReachTheApplicationsHandler) {
  for (const bool handled : {false, true}) {
    Child child{[handled](Link&) {
      void (*handler)(int) = [](int) { ::_exit(42); };
      std::signal(SIGBUS, handled ? handler : SIG_DFL);
      const Borrower side{"xpmem", lends(100)};
      touch_a_missing_page();
    }};
    const int status = child.wait();
    EXPECT_EQ(handled ? WEXITSTATUS(status) : WTERMSIG(status), handled ? 42 : SIGBUS);
  }
}

TEST(Xpmem, OnlyTheSameUserMayAttach) {
  if (::geteuid() != 0) GTEST_SKIP() << "only root can be two users";
  Child stranger{[](Link& link) {
    static_cast<void>(
        Side{{.mechanisms = "xpmem"}});  // loads the library from where only root may read
    become_ordinary_user();
    Side own{{.mechanisms = "xpmem,relay"}};
    const Peer peer = must(own.endpoint.connect(link.receive()));
    EXPECT_FAILS(peer.supports("xpmem"), Errc::denied, "only the owner's user");
  }};
  const Side owner{{.mechanisms = "xpmem,relay", .allow_other_users = true}};
  stranger.link().send(owner.endpoint.address());
  EXPECT_TRUE(stranger.succeeds());
  if (!real_xpmem()) {
    EXPECT_EQ(xpmem_double().last_mode, 0600U);
  }
}

TEST(Xpmem, ReachesTheStackAndFollowsTheOwnersRemapping) {
  if (!real_xpmem()) GTEST_SKIP() << "the double sees neither private memory nor later mappings";
  Borrower side{"xpmem", [](Owner& owner) {
                  std::array<std::byte, 5000> stack{};
                  fill_pattern(stack, 1);
                  const Export on_stack = owner.lend(stack);
                  const auto bytes = owner.allocate(MiB, 2);
                  Export loan = owner.lend(bytes);
                  owner.link.await();
                  must(loan.revoke(long_enough));
                  ASSERT_NE(::mmap(bytes.data(), MiB, PROT_READ | PROT_WRITE,
                                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
                            MAP_FAILED);
                  fill_pattern(bytes, 3);
                  loan = owner.lend(bytes);
                  owner.link.await();
                }};
  EXPECT_TRUE(side.sees(side.next_handle(), 5000, 1));
  EXPECT_TRUE(side.sees(side.next_handle(), MiB, 2));
  side.resume();
  EXPECT_TRUE(side.sees(side.next_handle(), MiB, 3));
  side.finish();
}

// The owner dies between two pages of one piece, so only the SIGBUS guard can notice.
TEST(Xpmem, AnOwnerThatDiesInsideAPieceIsGoneNotSigbus) {
  if (under_sanitizer) GTEST_SKIP() << "the test's SIGSEGV handler would replace the sanitizer's";
  static Borrower* borrower = nullptr;
  static std::byte* tripwire = nullptr;
  Borrower side{"xpmem", lends(128 * KiB)};
  const Bytes handle = side.next_handle();
  const auto target = must(os::Mapping::create({.size = 128 * KiB}));
  borrower = &side;
  tripwire = target.data() + 64 * KiB;
  ASSERT_EQ(::mprotect(tripwire, os::page_size(), PROT_NONE), 0);
  std::signal(SIGSEGV, [](int) {
    borrower->owner.kill();
    ::usleep(200'000);  // for the double to take the pages away
    ::mprotect(tripwire, os::page_size(), PROT_READ | PROT_WRITE);
  });
  EXPECT_FAILS(side.peer.read(handle, 0, {target.data(), target.size()}), Errc::gone);
  std::signal(SIGSEGV, SIG_DFL);
}

class XpmemDouble : public testing::Test {
 protected:
  void SetUp() override {
    if (real_xpmem()) GTEST_SKIP() << "the real library counts no calls";
  }
  void TearDown() override {
    EXPECT_EQ(calls.attachments, 0);
    EXPECT_EQ(calls.permits, 0);
    EXPECT_EQ(calls.misuses, 0);
  }

  static void read_at(Peer& peer, Wire handle, std::size_t offset, std::size_t size = 100) {
    Bytes bytes(size);
    ASSERT_OK(peer.read(handle, offset, bytes));
    EXPECT_TRUE(has_pattern(bytes, 1, offset));
  }

  XpmemCalls& calls = xpmem_double();
};

TEST_F(XpmemDouble, RoundsCachesAndMerges) {
  Borrower side{"xpmem", lends(24 * MiB)};
  const Bytes handle = side.next_handle();
  read_at(side.peer, handle, 5);
  EXPECT_EQ(calls.last_size, 8 * MiB);
  EXPECT_EQ(calls.last_offset % (8 * MiB), 0U);
  const int attached = calls.attach_calls;
  read_at(side.peer, handle, 7 * MiB);
  EXPECT_EQ(calls.attach_calls, attached);

  must(configure("xpmem.log_align=16"));
  read_at(side.peer, handle, 8 * MiB - 50);
  EXPECT_EQ(calls.last_size, 8 * MiB + 64 * KiB);
  EXPECT_EQ(calls.attachments, 1);
  read_at(side.peer, handle, 20 * MiB);
  EXPECT_EQ(calls.last_size, 64 * KiB);
  EXPECT_EQ(calls.attachments, 2);
  EXPECT_FAILS(configure("xpmem.log_align=26"), Errc::invalid);
}

TEST_F(XpmemDouble, SegmentsCoverOnlyThePagesOnLoan) {
  const std::size_t page = os::page_size();
  {
    Side own{{.mechanisms = "xpmem"}};
    EXPECT_EQ(calls.segment_bytes, page);  // for the trial read
    const auto bytes = own.allocate(8 * page, 1);
    Export first = must(own.endpoint.share(bytes.subspan(page - 1, 2), Access::remote_read));
    Export second = must(own.endpoint.share(bytes.subspan(page, 3 * page), read_write));
    const Export empty = must(own.endpoint.share(bytes.last(0), read_write));
    EXPECT_EQ(calls.segment_bytes, 6 * page);

    Peer peer = must(own.endpoint.connect(own.endpoint.address()));
    Bytes seen(2);
    ASSERT_OK(peer.read(first.handle(), 0, seen));
    EXPECT_TRUE(has_pattern(seen, 1, page - 1));
    EXPECT_EQ(calls.last_size, 2 * page);
    first.reset();
    ASSERT_OK(second.revoke(0s));
    EXPECT_EQ(calls.segment_bytes, page);

    Export all = must(own.endpoint.share_all(read_write));
    EXPECT_GT(calls.segment_bytes, Buffer{bytes}.address());
    all.reset();
    EXPECT_EQ(calls.segment_bytes, page);
  }
  EXPECT_EQ(calls.segment_bytes, 0U);
}

TEST(Xpmem, ThePageOfTheTrialReadHoldsNothingElse) {
  share::ExportTable table = must(share::ExportTable::create());
  table.set_epoch(1);
  table.begin({.serial = 1, .slot = 0});
  const Range probe = Range::of(table.probe());
  const Range page = probe.rounded_out(os::page_size());
  const auto is_zero = [](Range range) {
    return std::ranges::all_of(Buffer{range.pointer(), range.size()}.bytes(),
                               [](std::byte byte) { return byte == std::byte{}; });
  };
  EXPECT_TRUE(is_zero({page.begin, probe.begin}) && is_zero({probe.end, page.end}));
}

TEST_F(XpmemDouble, TheAttachmentsOfEndedExportsDoNotPileUp) {
  Side own{{.mechanisms = "xpmem"}};
  Peer peer = must(own.endpoint.connect(own.endpoint.address()));
  for (int round = 0; round < 20; ++round) {
    read_at(peer, must(own.endpoint.share(own.allocate(100, 1), read_write)).handle(), 0);
  }
  EXPECT_EQ(calls.attachments, 1);
}

TEST_F(XpmemDouble, ClampsToTheOwnersHighestAddress) {
  // A forked owner has our stack.
  const std::uintptr_t name = ::getauxval(AT_EXECFN);
  Borrower side{"xpmem", [](Owner& owner) {
                  const Export all = must(owner.endpoint.share_all(read_write));
                  owner.link.send(all.handle());
                  owner.link.await();
                }};
  Bytes byte(1);
  (void)side.peer.read(side.next_handle(), name, byte);  // the double shows no stack
  EXPECT_EQ(calls.last_offset + calls.last_size, align_up(name + 1, os::page_size()));
}

TEST_F(XpmemDouble, RetriesPageExactAndThenLeavesItToTheNextMechanism) {
  Borrower side{"xpmem,cma", lends(MiB)};
  const Bytes handle = side.next_handle();
  calls.largest_attachment = 2 * os::page_size();
  read_at(side.peer, handle, os::page_size() - 1, 2);
  EXPECT_EQ(calls.last_size, 2 * os::page_size());
  EXPECT_TRUE(side.sees(handle, MiB, 1));
  EXPECT_FAILS(side.peer.map(handle, read_write), Errc::unsupported, "cannot attach 1 MiB");
  calls.largest_attachment = SIZE_MAX;
}

TEST_F(XpmemDouble, ThirtyTwoPeersShareOneBoundedCacheAndEachAttachmentIsDetachedOnce) {
  must(configure("xpmem.log_align=16, xpmem.max_attachments=10"));
  Borrower side{"xpmem", lends(MiB)};
  const Bytes handle = side.next_handle();
  const View held = must(side.peer.map(handle, Access::remote_read));
  std::vector<Peer> peers(32);
  for (Peer& peer : peers) {
    peer = must(side.endpoint.connect(side.address));
    for (const std::size_t offset : {0UL, 50 * KiB, 500 * KiB, 100 * KiB}) {
      read_at(peer, handle, offset, 40 * KiB);
      ASSERT_LE(calls.attachments, 10);
    }
  }
  EXPECT_TRUE(has_pattern(held.buffer().bytes(), 1));
}

TEST_F(XpmemDouble, ADeadOwnersAttachmentsGoThoughTheBorrowerMakesNoCall) {
  Borrower side{"xpmem", lends(100)};
  read_at(side.peer, side.next_handle(), 0);
  EXPECT_EQ(calls.attachments, 1);
  side.owner.kill();
  EXPECT_TRUE(eventually([this] { return calls.attachments == 0; }));
}

TEST_F(XpmemDouble, ACheckpointDropsIdleAttachments) {
  Borrower side{"xpmem", lends(100)};
  const Bytes handle = side.next_handle();
  read_at(side.peer, handle, 0);
  ASSERT_OK(checkpoint(Checkpoint::prepare));
  EXPECT_EQ(calls.attachments, 0);
  ASSERT_OK(checkpoint(Checkpoint::resume));
  read_at(side.peer, handle, 0);
}

TEST_F(XpmemDouble, ALibraryWithoutItsDeviceFallsBackAndSaysWhy) {
  calls.make_error = ENOENT;
  Borrower side{"xpmem,cma", lends(100)};
  calls.make_error = 0;
  const Bytes handle = side.next_handle();
  EXPECT_EQ(must(side.peer.mechanism(handle)), "cma");
  EXPECT_FAILS(side.peer.supports("xpmem"), Errc::unsupported, "load the xpmem module");
  read_at(side.peer, handle, 0);
}

}  // namespace
}  // namespace pinyard::test
