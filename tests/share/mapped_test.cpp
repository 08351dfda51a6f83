// What is particular to pool memory.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <csignal>
#include <set>
#include <thread>

#include "base/sanitizers.hpp"
#include "owner.hpp"
#include "support/files.hpp"
#include "support/usage.hpp"

namespace pinyard::test {
namespace {

void allow_this_thread_only_to_exit() {
  sock_filter code[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
                        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
                        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS)};
  const sock_fprog filter{std::size(code), code};
  ASSERT_EQ(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
  ASSERT_EQ(::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter), 0);
}

// How many files of the folder this process maps.
std::size_t pools_mapped_in(const TempFolder& folder) {
  const std::string maps = contents_of("/proc/self/maps");
  std::set<std::string> files;
  for (auto at = maps.find(folder.path()); at != std::string::npos;
       at = maps.find(folder.path(), at + 1)) {
    files.insert(maps.substr(at, maps.find('\n', at) - at));
  }
  return files.size();
}

TEST(Mapped, AfterTheFirstUseNeedsNoSystemCallAndNoOwner) {
  if (under_sanitizer) GTEST_SKIP() << "a sanitizer makes system calls of its own";
  constexpr std::size_t size = 20 * MiB;
  EXPECT_TRUE(in_child([] {
    Borrower side{"mapped,cma,relay", [](Owner& owner) {
                    const Export first = owner.lend(owner.allocate(100, 1));
                    const Export second = owner.lend(owner.allocate(size, 2));
                    owner.link.await();
                  }};
    const Bytes first = side.next_handle();
    const Bytes second = side.next_handle();
    ASSERT_TRUE(side.sees(first, 100, 1));
    Bytes bytes(size);
    side.stop_owner();

    ASSERT_NO_FATAL_FAILURE(allow_this_thread_only_to_exit());
    const bool worked = side.peer.read(second, 0, bytes) && has_pattern(bytes, 2) &&
                        side.peer.write(second, 0, bytes) && side.peer.map(second, read_write);
    ::_exit(worked ? 0 : 1);
  }));
}

// Pools in files, so that their mappings can be told apart by name.
void lend_from_pools(Owner& owner, const TempFolder& folder, int count) {
  std::vector<Block> blocks;
  std::vector<Export> loans;
  for (int index = 0; index < count; ++index) {
    const std::string path = folder / std::to_string(index);
    blocks.push_back(must(must(Pool::create({.size = MiB, .path = path})).allocate(100)));
    fill_pattern(blocks.back().buffer().writable_bytes(), index);
    loans.push_back(owner.lend(blocks.back().buffer()));
  }
  owner.link.await();
}

TEST(Mapped, APoolIsUnmappedWhenItsOwnerEndsItThoughTheBorrowerMakesNoCall) {
  const TempFolder folder;
  Borrower side{"mapped", [&](Owner& owner) {
                  lend_from_pools(owner, folder, 1);
                  owner.link.await();
                }};
  ASSERT_TRUE(side.sees(side.next_handle(), 100, 0));
  EXPECT_EQ(pools_mapped_in(folder), 1U);
  side.resume();
  EXPECT_TRUE(eventually([&] { return pools_mapped_in(folder) == 0; }));
  side.finish();
}

// The notices of the later pools' ends find the borrower's socket full.
TEST(Mapped, APoolIsUnmappedThoughTheBorrowerWasStoppedForHundredsOfEnds) {
  const TempFolder folder;
  Child borrower{[&](Link& link) {
    Peer peer = must(must(Endpoint::create()).connect(link.receive()));
    must(peer.map(link.receive(), Access::remote_read));
    link.signal();
    link.await();
    EXPECT_TRUE(eventually([&] { return pools_mapped_in(folder) == 0; }));
  }};
  Endpoint endpoint = must(Endpoint::create({.mechanisms = "mapped"}));
  Block block = must(must(Pool::create({.size = MiB, .path = folder / "pool"})).allocate(100));
  Export loan = must(endpoint.share(block.buffer(), Access::remote_read));
  borrower.link().send(endpoint.address());
  borrower.link().send(loan.handle());
  borrower.link().await();
  stop(borrower);
  for (int round = 0; round < 400; ++round) {
    must(endpoint.share(must(Pool::create({.size = 64 * KiB, .shared = true})).extent(),
                        read_write));
  }
  loan.reset();
  block.reset();
  ASSERT_EQ(::kill(borrower.pid(), SIGCONT), 0);
  borrower.link().signal();
  EXPECT_TRUE(borrower.succeeds());
}

TEST(Mapped, ADeadOwnersPoolsAreUnmappedButAViewStaysReadable) {
  const TempFolder folder;
  Borrower side{"mapped", [&](Owner& owner) { lend_from_pools(owner, folder, 2); }};
  ASSERT_TRUE(side.sees(side.next_handle(), 100, 0));
  View view = must(side.peer.map(side.next_handle(), Access::remote_read));
  side.owner.kill();
  EXPECT_TRUE(view.stale());
  EXPECT_TRUE(eventually([&] { return pools_mapped_in(folder) == 1; }));
  EXPECT_TRUE(has_pattern(view.buffer().bytes(), 1));
  view.reset();
  EXPECT_TRUE(eventually([&] { return pools_mapped_in(folder) == 0; }));
}

TEST(Mapped, KeepsABoundedNumberOfPoolsAndNeverDropsAViewedOne) {
  const TempFolder folder;
  must(configure("mapped.max_pools=3"));
  Borrower side{"mapped", [&](Owner& owner) { lend_from_pools(owner, folder, 8); }};
  const View view = must(side.peer.map(side.next_handle(), Access::remote_read));
  for (int index = 1; index < 8; ++index) EXPECT_TRUE(side.sees(side.next_handle(), 100, index));
  EXPECT_LE(pools_mapped_in(folder), 3U);
  EXPECT_TRUE(has_pattern(view.buffer().bytes(), 0));
  side.finish();
}

TEST(Mapped, ANewPoolAtAnOldAddressIsNotMistakenForIt) {
  Endpoint endpoint = must(Endpoint::create());
  Peer peer = must(endpoint.connect(endpoint.address()));
  for (int round = 0; round < 10; ++round) {
    const Block block = must(must(Pool::create({.size = MiB, .shared = true})).allocate(100));
    fill_pattern(block.buffer().writable_bytes(), round);
    const Export loan = must(endpoint.share(block.buffer(), Access::remote_read));
    EXPECT_EQ(must(peer.mechanism(loan.handle())), "mapped");
    EXPECT_TRUE(has_pattern(must(peer.map(loan.handle(), Access::none)).buffer().bytes(), round));
  }
}

// From its third map() on, an export is served from the mapping cache.
View map_often(Peer& peer, Wire handle, Access access = Access::remote_read) {
  for (int round = 0; round < 3; ++round) must(peer.map(handle, access));
  return must(peer.map(handle, access));
}

TEST(Mapped, AnExportThatIsMappedOftenGetsEveryCheck) {
  Side own{{.mechanisms = "mapped"}};
  Export loan = must(own.endpoint.share(own.allocate(100, 1), Access::remote_read));
  Peer peer = must(own.endpoint.connect(own.endpoint.address()));
  map_often(peer, loan.handle());
  EXPECT_FAILS(peer.map(loan.handle(), read_write), Errc::denied);
  for (std::size_t at = 0; at < loan.handle().size(); ++at) {
    Bytes garbled = copy_of(loan.handle());
    garbled[at] ^= std::byte{0x80};
    EXPECT_FALSE(peer.map(garbled, Access::remote_read)) << at;
  }

  View view = must(peer.map(loan.handle(), Access::remote_read));
  EXPECT_TRUE(has_pattern(view.buffer().bytes(), 1) && view.buffer().read_only());
  EXPECT_TRUE(in_child([&] { view.reset(); }));
  EXPECT_FAILS(loan.revoke(0s), Errc::timed_out);
  EXPECT_TRUE(view.stale());
  view.reset();
  EXPECT_OK(loan.revoke(0s));
  EXPECT_FAILS(peer.map(loan.handle(), Access::remote_read), Errc::stale);
}

TEST(Mapped, AnExportThatIsMappedOftenKeepsNothingAliveButForItsView) {
  const TempFolder folder;
  Borrower side{"mapped", [&](Owner& owner) {
                  lend_from_pools(owner, folder, 2);
                  owner.link.await();
                }};
  map_often(side.peer, side.next_handle());
  const Bytes handle = side.next_handle();
  View view = map_often(side.peer, handle);
  EXPECT_FAILS(checkpoint(Checkpoint::prepare), Errc::busy, "1 View is held");
  view.reset();
  view = map_often(side.peer, handle);

  side.resume();
  EXPECT_TRUE(eventually([&] { return view.stale() && pools_mapped_in(folder) == 1; }));
  const std::size_t descriptors = descriptor_count();
  side.peer.reset();
  EXPECT_TRUE(has_pattern(view.buffer().bytes(), 1));
  view.reset();
  EXPECT_EQ(pools_mapped_in(folder), 0U);
  EXPECT_LT(descriptor_count(), descriptors);  // the first pool's may have gone after its mapping
  side.finish();
}

// Each pool's end flushes the mapping cache under the feet of threads that map a lasting export.
TEST(Mapped, ThreadsMapWhilePoolsComeAndGoAndViewsOutliveThePeer) {
  Side own{{.mechanisms = "mapped"}};
  Export loan = must(own.endpoint.share(own.allocate(64, 1), Access::remote_read));
  Peer peer = must(own.endpoint.connect(own.endpoint.address()));
  std::vector<View> last(4);
  std::vector<std::jthread> mappers;
  mappers.reserve(last.size());
  for (View& view : last) {
    mappers.emplace_back([&, handle = loan.handle()](const std::stop_token& stop) {
      do {
        view.reset();
        view = must(peer.map(handle, Access::remote_read));
        ASSERT_TRUE(has_pattern(view.buffer().bytes(), 1));
      } while (!stop.stop_requested());
    });
  }
  for (int round = 0; round < 20; ++round) {
    const Block block = must(must(Pool::create({.size = MiB, .shared = true})).allocate(100));
    map_often(peer, must(own.endpoint.share(block.buffer(), Access::remote_read)).handle());
  }
  mappers.clear();
  peer.reset();
  EXPECT_FAILS(loan.revoke(0s), Errc::timed_out);
  for (View& view : last) mappers.emplace_back([&view] { view.reset(); });
  EXPECT_OK(loan.revoke(long_enough));
}

TEST(Mapped, SharingAllOfALargePoolTakesNoMemory) {
  const Pool pool = must(Pool::create({.size = 4 * GiB, .shared = true}));
  Endpoint endpoint = must(Endpoint::create());
  const std::size_t before = status_bytes("RssShmem");
  const Export loan = must(endpoint.share(pool.extent(), Access::remote_read));
  const View view = must(must(endpoint.connect(endpoint.address())).map(loan.handle(), {}));
  EXPECT_EQ(view.buffer().size(), pool.extent().size());
  EXPECT_LT(status_bytes("RssShmem"), before + 8 * MiB);
}

TEST(Mapped, APrivatePoolsBlockIsCopied) {
  const Block block = must(must(Pool::create({.size = MiB})).allocate(100));
  Endpoint endpoint = must(Endpoint::create({.mechanisms = "^xpmem"}));
  const Export loan = must(endpoint.share(block.buffer(), Access::remote_read));
  EXPECT_EQ(must(must(endpoint.connect(endpoint.address())).mechanism(loan.handle())), "cma");
}

}  // namespace
}  // namespace pinyard::test
