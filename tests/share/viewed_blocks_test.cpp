// A block of a shared pool is not reused while a borrower views or writes it.
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <thread>

#include <pinyard/pinyard.h>

#include "owner.hpp"
#include "support/files.hpp"
#include "support/restrictions.hpp"

namespace pinyard::test {
namespace {

constexpr std::size_t viewed_pool_size = 16 * MiB;

// This process is a member. The owner is another, and the borrower may be a third that is none.
class ViewedBlock : public testing::TestWithParam<std::size_t> {
 protected:
  struct RunningOwner {
    Child process;
    Bytes address;
    std::vector<Bytes> handles;
  };

  // Lends blocks with the patterns 0, 1, and so on. At a signal it ends them in good order.
  RunningOwner lend(std::size_t count, bool as_clones = false) {
    RunningOwner owner{Child{[&, descriptor = pool.descriptor()](Link& link) {
      Pool joined = must(Pool::attach(descriptor));
      Endpoint endpoint =
          must(Endpoint::create({.mechanisms = "mapped", .allow_other_users = true}));
      std::vector<Block> blocks(count);
      std::vector<Export> loans(count);
      link.send(endpoint.address());
      for (std::size_t i = 0; i < count; ++i) {
        blocks[i] = must(joined.allocate(size));
        if (as_clones) blocks[i] = must(blocks[i].clone());
        fill_pattern(blocks[i].buffer().writable_bytes(), i);
        loans[i] = must(endpoint.share(blocks[i].buffer(), read_write));
        link.send(loans[i].handle());
      }
      link.await();
    }}};
    owner.address = owner.process.link().receive();
    while (owner.handles.size() < count) owner.handles.push_back(owner.process.link().receive());
    return owner;
  }

  static Peer connect(const RunningOwner& owner) {
    return must(must(Endpoint::create()).connect(owner.address));
  }

  // Views the first block until it is killed, and checks it at each signal.
  static Child borrow_elsewhere(
      const RunningOwner& owner, const std::function<void()>& prepare = [] {}) {
    Child borrower{[&](Link& link) {
      prepare();
      Peer peer = connect(owner);
      for (int round = 0; round < 3; ++round) must(peer.map(owner.handles[0], Access::remote_read));
      const View view = must(peer.map(owner.handles[0], Access::remote_read));
      for (;; link.await()) link.send_value(has_pattern(view.buffer().bytes(), 0));
    }};
    EXPECT_TRUE(borrower.link().receive_value<bool>());
    return borrower;
  }

  static bool still_sees_its_bytes(Child& borrower) {
    borrower.link().signal();
    return borrower.link().receive_value<bool>();
  }

  std::vector<Block> fill_pool() {
    std::vector<Block> blocks;
    for (const std::size_t each : {size, std::size_t{4096}}) {
      for (int count = 0; count < 4096; ++count) {
        auto block = pool.allocate(each);
        if (!block) break;
        std::ranges::fill(block->buffer().writable_bytes(), std::byte{0xee});
        blocks.push_back(*std::move(block));
      }
    }
    return blocks;
  }

  void reuse_all_that_is_free() {
    must(pool.reclaim({.tickets = true}));
    must(pool.trim());
    fill_pool();
    EXPECT_OK(pool.check());
  }

  // Without reclaim(): a full pool finds out by itself.
  void expect_all_free() {
    EXPECT_OK(pool.allocate(viewed_pool_size));
    EXPECT_EQ(pool.stats().used, 0U);
    EXPECT_OK(pool.check());
  }

  const std::size_t size = GetParam();
  Pool pool = must(Pool::create({.size = viewed_pool_size, .shared = true}));
};

TEST_P(ViewedBlock, OutlivesItsOwnerWhileTheOthersAreFreed) {
  for (const bool as_clones : {false, true}) {
    RunningOwner owner = lend(3, as_clones);
    Peer peer = connect(owner);
    View view = must(peer.map(owner.handles[1], Access::remote_read));
    for (int round = 0; round < 4; ++round) must(peer.map(owner.handles[2], read_write));
    owner.process.kill();

    EXPECT_EQ(must(pool.reclaim()), 2 * size);
    reuse_all_that_is_free();
    EXPECT_EQ(pool.stats().used, size);
    EXPECT_TRUE(view.stale() && has_pattern(view.buffer().bytes(), 1));
    view.reset();
    EXPECT_EQ(must(pool.reclaim()), size);
    expect_all_free();
  }
}

TEST_P(ViewedBlock, OutlivesAnOwnerThatFreesItAndLeaves) {
  RunningOwner owner = lend(2);
  View view = must(connect(owner).map(owner.handles[0], Access::remote_read));
  owner.process.link().signal();
  ASSERT_TRUE(owner.process.succeeds());
  reuse_all_that_is_free();
  EXPECT_TRUE(has_pattern(view.buffer().bytes(), 0));
  view.reset();
  expect_all_free();
}

TEST_P(ViewedBlock, IsNotHandedOutAgainByTheThreadThatFreedIt) {
  Endpoint endpoint = must(Endpoint::create());
  Peer peer = must(endpoint.connect(endpoint.address()));
  std::vector<View> window(3);
  for (std::size_t round = 0; round < 60; ++round) {
    const Block block = must(pool.allocate(size));
    fill_pattern(block.buffer().writable_bytes(), round);
    const Export loan = must(endpoint.share(block.buffer(), Access::remote_read));
    View& oldest = window[round % window.size()];
    ASSERT_TRUE(!oldest || has_pattern(oldest.buffer().bytes(), round - window.size()));
    oldest = must(peer.map(loan.handle(), Access::remote_read));
  }
  window.clear();
  expect_all_free();
}

TEST_P(ViewedBlock, IsKeptForANonMemberUntilThatDies) {
  const std::function<void()> restrictions[] = {[] {}, become_ordinary_user,
                                                [] { deny_syscalls({SYS_membarrier}, EPERM); }};
  for (const auto& restriction : restrictions) {
    RunningOwner owner = lend(2);
    Child borrower = borrow_elsewhere(owner, restriction);
    ::kill(borrower.pid(), SIGSTOP);
    owner.process.kill();
    reuse_all_that_is_free();
    EXPECT_EQ(pool.stats().members, 1U);
    EXPECT_EQ(pool.stats().used, size);
    ::kill(borrower.pid(), SIGCONT);
    EXPECT_TRUE(still_sees_its_bytes(borrower));
    borrower.kill();
    expect_all_free();
  }
}

TEST_P(ViewedBlock, IsNotKeptByTheChildOfAKilledBorrower) {
  ASSERT_EQ(::prctl(PR_SET_CHILD_SUBREAPER, 1), 0);
  RunningOwner owner = lend(1);
  Child borrower{[&](Link& link) {
    const View view = must(connect(owner).map(owner.handles[0], read_write));
    if (fork_process() == 0) link.send_value(::getpid());
    link.await();
  }};
  const auto orphan = borrower.link().receive_value<pid_t>();
  owner.process.kill();
  borrower.kill();
  expect_all_free();
  EXPECT_EQ(::waitpid(orphan, nullptr, WNOHANG), 0);
  ::kill(orphan, SIGKILL);
  ::waitpid(orphan, nullptr, 0);
}

TEST_P(ViewedBlock, InAFileIsKeptWhenNoMemberIsLeft) {
  for (const char* parent : {"/tmp", "/dev/shm"}) {
    for (const auto& restriction :
         {std::function{become_ordinary_user}, std::function<void()>{[] {}}}) {
      const TempFolder folder{parent};
      pool = must(Pool::create({.size = viewed_pool_size, .path = folder / "pool"}));
      RunningOwner owner = lend(1);
      Child borrower = borrow_elsewhere(owner, restriction);
      owner.process.kill();
      pool.reset();
      pool = must(Pool::open(folder / "pool"));
      reuse_all_that_is_free();
      EXPECT_TRUE(still_sees_its_bytes(borrower));
      borrower.kill();
      expect_all_free();
    }
  }
}

// The writer stops itself half way, as it touches a page of its source that it may not read yet.
TEST_P(ViewedBlock, TakesTheRestOfAWriteThatOutlivesItsOwner) {
  RunningOwner owner = lend(1);
  Child writer{[&](Link&) {
    static Range source;
    const os::Mapping pages = must(os::Mapping::create({.size = size, .protection = PROT_NONE}));
    source = pages.range();
    ::mprotect(pages.data(), align_down(size / 2, os::page_size()), PROT_READ);
    Peer peer = connect(owner);
    std::signal(SIGSEGV, [](int) {
      ::kill(::getpid(), SIGSTOP);
      ::mprotect(source.pointer(), source.size(), PROT_READ);
    });
    (void)peer.write(owner.handles[0], 0, Buffer{pages.data(), size});
  }};
  int status = 0;
  ASSERT_EQ(::waitpid(writer.pid(), &status, WUNTRACED), writer.pid());
  owner.process.kill();
  must(pool.reclaim());
  std::vector<Block> reused = fill_pool();
  ::kill(writer.pid(), SIGCONT);
  EXPECT_TRUE(writer.succeeds());
  EXPECT_TRUE(std::ranges::all_of(reused, [](const Block& block) {
    const auto bytes = block.buffer().bytes();
    return std::memchr(bytes.data(), 0, bytes.size()) == nullptr;
  }));
  reused.clear();
  expect_all_free();
}

INSTANTIATE_TEST_SUITE_P(Sizes, ViewedBlock, testing::Values(100, 2 * MiB),
                         testing::PrintToStringParamName());

class ViewedSmallBlocks : public ViewedBlock {};

TEST_P(ViewedSmallBlocks, AreKeptExactlyByTheHundredAndAllBeyondThePoolsTable) {
  RunningOwner owner = lend(600);
  Peer peer = connect(owner);
  std::vector<View> views;
  for (std::size_t i = 0; i < 600; i += 2)
    views.push_back(must(peer.map(owner.handles[i], Access::remote_read)));
  std::vector<View> more(10'000);
  for (View& view : more) view = must(peer.map(owner.handles[0], Access::remote_read));
  owner.process.kill();
  EXPECT_EQ(must(pool.reclaim()), 0U);
  more.clear();
  EXPECT_EQ(must(pool.reclaim()), 300 * size);
  reuse_all_that_is_free();
  for (std::size_t i = 0; i < views.size(); ++i)
    EXPECT_TRUE(has_pattern(views[i].buffer().bytes(), 2 * i));
  views.clear();
  expect_all_free();
}

TEST_P(ViewedSmallBlocks, AreKeptForAViewOfTheCInterface) {
  RunningOwner owner = lend(1);
  pinyard_endpoint* endpoint = nullptr;
  pinyard_peer* peer = nullptr;
  pinyard_view* view = nullptr;
  ASSERT_EQ(pinyard_endpoint_create(nullptr, &endpoint), PINYARD_OK);
  pinyard_endpoint_connect(endpoint, owner.address.data(), owner.address.size(), &peer);
  ASSERT_EQ(pinyard_peer_map(peer, owner.handles[0].data(), owner.handles[0].size(),
                             PINYARD_ACCESS_REMOTE_READ, nullptr, &view),
            PINYARD_OK);
  pinyard_peer_destroy(peer);
  pinyard_endpoint_destroy(endpoint);
  owner.process.kill();
  EXPECT_EQ(must(pool.reclaim()), 0U);
  pinyard_view_destroy(view);
  EXPECT_EQ(must(pool.reclaim()), size);
}

INSTANTIATE_TEST_SUITE_P(Sizes, ViewedSmallBlocks, testing::Values(100),
                         testing::PrintToStringParamName());

// A small one would fit in the pool's headroom, and hold up no allocation.
class ViewedLargeBlock : public ViewedBlock {};

TEST_P(ViewedLargeBlock, GivesRoomToAnAllocationThatWaits) {
  RunningOwner owner = lend(1);
  View view = must(connect(owner).map(owner.handles[0], Access::remote_read));
  owner.process.link().signal();
  ASSERT_TRUE(owner.process.succeeds());
  EXPECT_FAILS(pool.allocate(viewed_pool_size, 0, 10ms), Errc::timed_out);
  const std::jthread waiter{[&] { EXPECT_OK(pool.allocate(viewed_pool_size, 0, long_enough)); }};
  view.reset();
}

INSTANTIATE_TEST_SUITE_P(Sizes, ViewedLargeBlock, testing::Values(viewed_pool_size * 3 / 4),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace pinyard::test
