// When the blocks of a dead member are used again.
#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include <pinyard/process.hpp>

#include "os/disks.hpp"
#include "pool/backing/space.hpp"
#include "pool/fixtures.hpp"
#include "support/uring.hpp"

namespace pinyard::test {
namespace {

TEST(LateReads, AreJudgedByTheKernelsTables) {
  constexpr std::string_view idle = "   7       0 loop0 1 2 3 4 5 6 7 8 0 9 9 0 0 0 0 0 0\n";
  EXPECT_FALSE(os::lists_busy_disk(idle));
  EXPECT_TRUE(os::lists_busy_disk(concat(idle, " 254       0 vda 0 0 0 0 0 0 0 0 12 0 0\n")));
  constexpr std::string_view local = "/dev/vda /nfs ext4 rw 0 0\nfusectl /sys/fs fusectl rw 0 0\n";
  EXPECT_FALSE(os::lists_remote_file_system(local));
  EXPECT_TRUE(os::lists_remote_file_system(concat(local, "a:/ /home nfs4 rw 0 0\n")));
  EXPECT_TRUE(os::lists_remote_file_system(concat(local, "a /mnt fuse.sshfs rw 0 0\n")));
}

TEST(LateReads, OfAKilledMemberNeverLandInANewBlock) {
  SKIP_WITHOUT_IO_URING();
  constexpr std::size_t piece = 64 * KiB;
  constexpr std::size_t pieces = 96;
  const os::Descriptor file{::open(".", O_TMPFILE | O_RDWR, 0600)};
  const std::string on_disk(piece * pieces, 'D');
  if (::write(file.get(), on_disk.data(), on_disk.size()) != std::ssize(on_disk) ||
      ::fsync(file.get()) != 0 || ::fcntl(file.get(), F_SETFL, O_DIRECT) != 0) {
    GTEST_SKIP() << "this folder has no files with O_DIRECT";
  }
  Pool pool = shared_pool(on_disk.size());
  for (int round = 0; round < 12; ++round) {
    const int status = Child{[&](Link&) {
                         const Block block = must(attach_to(pool).allocate(on_disk.size()));
                         io_uring ring{};
                         ASSERT_EQ(io_uring_queue_init(pieces, &ring, 0), 0);
                         for (std::size_t index = 0; index < pieces; ++index) {
                           io_uring_prep_read(io_uring_get_sqe(&ring), file.get(),
                                              &block.buffer().writable_bytes()[index * piece],
                                              piece, index * 37 % pieces * piece);
                         }
                         ASSERT_EQ(io_uring_submit(&ring), static_cast<int>(pieces));
                         ::raise(SIGKILL);
                       }}.wait();
    ASSERT_EQ(status, SIGKILL);
    if (round % 3 == 0) {
      EXPECT_EQ(must(pool.reclaim()), on_disk.size());
    }
    const Block block = must(round % 3 == 1 ? pool.allocate(on_disk.size(), 0, long_wait)
                                            : pool.allocate(on_disk.size()));
    const std::span<std::byte> bytes = block.buffer().writable_bytes();
    for (std::size_t index = pieces; index-- != 0;) bytes[index * piece] = {};
    std::this_thread::sleep_for(std::chrono::milliseconds{30});
    for (std::size_t index = 0; index < pieces; ++index)
      ASSERT_EQ(bytes[index * piece], std::byte{});
  }
}

TEST(LateReads, KeepTheBlocksOfAMemberThatHadPinsForTheMargin) {
  must(configure("pool.margin_ms=600000"));
  Pool pool = shared_pool(4 * MiB);
  Child{[&](Link&) {
    Pool own = attach_to(pool);
    const Block block = must(own.allocate(4 * MiB));
    core_of(own).membership().member().pinned_zones[0].set(1);
    ::raise(SIGKILL);
  }}.wait();
  EXPECT_FAILS(pool.allocate(4 * MiB, 0, std::chrono::milliseconds{20}), Errc::timed_out);
  must(configure("pool.margin_ms=1000"));
  EXPECT_OK(pool.allocate(4 * MiB)) << "without a time-out it waits for the margin";
}

TEST(DeadMembers, HaveTheirBlocksReusedBeforeThePoolGrows) {
  must(configure("pool.margin_ms=0"));  // Other tests may keep the disks busy.
  Pool pool = shared_pool(GiB);
  for (int life = 0; life < 12; ++life) {
    Child{[&](Link&) {
      Pool own = attach_to(pool);
      std::vector<Block> blocks(life % 2 == 0 ? 1 : 64);
      for (Block& block : blocks) {
        block = must(own.allocate(4 * MiB / blocks.size()));
        std::ranges::fill(block.buffer().writable_bytes(), std::byte{1});
      }
      ::raise(SIGKILL);
    }}.wait();
  }
  EXPECT_LE(pool::resident_bytes(Range::of(pool.extent())), 8 * MiB + os::huge_page_size());
  must(configure("pool.margin_ms=1000"));
}

}  // namespace
}  // namespace pinyard::test
