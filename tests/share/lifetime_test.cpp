// Ownership, fork, checkpoints and scale.
#include <sys/prctl.h>
#include <sys/time.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "base/sanitizers.hpp"
#include "os/raw_syscall.hpp"
#include "owner.hpp"
#include "support/leases.hpp"
#include "support/usage.hpp"

namespace pinyard::test {
namespace {

// One process on both sides, with a pool block on loan.
struct Loop : Side {
  Loop() : Side{{.mechanisms = "mapped,cma,relay"}} {}

  std::span<std::byte> block = allocate(5000, 1);
  Export loan = must(endpoint.share(block, read_write));
  Peer peer = must(endpoint.connect(endpoint.address()));
  Bytes bytes = Bytes(5000);
};

TEST(Lifetime, EmptyOwnersAnswerInvalid) {
  Bytes bytes(1);
  EXPECT_FAILS(Endpoint{}.share(bytes, read_write), Errc::invalid, "Endpoint is empty");
  EXPECT_FAILS(Endpoint{}.connect(bytes), Errc::invalid, "empty");
  EXPECT_FAILS(Export{}.revoke(0s), Errc::invalid, "Export is empty");
  EXPECT_FAILS(Peer{}.read(bytes, 0, bytes), Errc::invalid, "Peer is empty");
  EXPECT_TRUE(Endpoint{}.address().empty() && Export{}.handle().empty() && View{}.stale());
}

TEST(Lifetime, ShareRefusesWhatIsNoBuffer) {
  Endpoint endpoint = must(Endpoint::create());
  const Bytes constant(10);
  EXPECT_FAILS(endpoint.share(Buffer{nullptr, 10}, read_write), Errc::invalid);
  EXPECT_FAILS(endpoint.share({Memory::host, 4096, SIZE_MAX}, read_write), Errc::invalid);
  EXPECT_FAILS(endpoint.share({Memory::host, SIZE_MAX - 99, 1}, read_write), Errc::invalid);
  EXPECT_FAILS(endpoint.share(constant, static_cast<Access>(16)), Errc::invalid, "Access");
  EXPECT_FAILS(endpoint.share(constant, read_write), Errc::denied, "read-only");
  EXPECT_FAILS(endpoint.share(constant, Access::remote_read, {.after = Stream{}}),
               Errc::unsupported, "synchronise");
  EXPECT_OK(endpoint.share(constant, Access::remote_read));
}

TEST(Lifetime, AnExportKeepsItsEndpointOpen) {
  Borrower side{"relay", [](Owner& owner) {
                  Export loan = owner.lend(owner.allocate(100, 1));
                  owner.endpoint.reset();
                  owner.pause();
                  loan.reset();
                  owner.pause();
                }};
  const Bytes handle = side.next_handle();
  side.await_pause();
  EXPECT_TRUE(side.sees(handle, 100, 1));
  side.step();
  EXPECT_FAILS(side.peer.mechanism(handle), Errc::gone, "closed its endpoint");
  side.finish();
}

TEST(Lifetime, NothingIsLeftBehind) {
  const auto use_everything = [] {
    Loop loop;
    must(loop.peer.map(loop.loan.handle(), read_write));
    const Export window =
        must(loop.endpoint.share({Memory::mmio, Buffer{loop.block}.address(), 5000}, read_write));
    must(loop.peer.read(window.handle(), 0, loop.bytes));
  };
  use_everything();
  const auto usage = [] {
    return std::tuple{descriptor_count(), thread_count(), under_sanitizer ? 0 : mapping_count()};
  };
  const auto [descriptors, threads, mappings] = usage();
  for (int round = 0; round < 20; ++round) use_everything();
  EXPECT_EQ(descriptor_count(), descriptors);
  EXPECT_TRUE(eventually([most = threads] { return thread_count() <= most; }));
  EXPECT_LE(std::get<2>(usage()), mappings + 4);
}

TEST(Lifetime, AViewThatOutlivesItsExportDelaysNoLaterRevoke) {
  Loop loop;
  View old = must(loop.peer.map(loop.loan.handle(), read_write));
  loop.loan.reset();
  Export next = must(loop.endpoint.share(loop.block, read_write));
  Export third = must(loop.endpoint.share(loop.block, read_write));
  EXPECT_TRUE(old.stale());
  EXPECT_OK(third.revoke(0s));

  View current = must(loop.peer.map(next.handle(), read_write));
  old.reset();  // must not give back the lease of the View that took its slot
  EXPECT_FAILS(next.revoke(0s), Errc::timed_out);
  old = std::move(current);
  next.reset();
  EXPECT_OK(must(loop.endpoint.share(loop.block, read_write)).revoke(0s));
}

TEST(Lifetime, ADeadBorrowersViewEndsEvenIfItsChildLivesOn) {
  ASSERT_EQ(::prctl(PR_SET_CHILD_SUBREAPER, 1), 0);
  // A raw fork runs no fork handler, so its child keeps the borrower's socket open.
  for (const bool raw : {false, true}) {
    Child borrower{[raw](Link& link) {
      Endpoint endpoint = must(Endpoint::create());
      Peer peer = must(endpoint.connect(link.receive()));
      const View view = must(peer.map(link.receive(), read_write));
      const long child = raw ? os::raw_syscall(SYS_clone, SIGCHLD) : fork_process();
      if (child == 0) {
        const timespec minute{60, 0};
        os::raw_syscall(SYS_nanosleep, os::as_argument(&minute));
        os::raw_syscall(SYS_exit_group, 0);
      }
      link.send_value(static_cast<pid_t>(child));
      link.await();
    }};
    Loop owner;
    borrower.link().send(owner.endpoint.address());
    borrower.link().send(owner.loan.handle());
    const auto orphan = borrower.link().receive_value<pid_t>();
    ASSERT_GT(orphan, 0);
    EXPECT_FAILS(owner.loan.revoke(0s), Errc::timed_out);
    borrower.kill();
    EXPECT_OK(owner.loan.revoke(20s));
    EXPECT_EQ(::waitpid(orphan, nullptr, WNOHANG), 0);
    ::kill(orphan, SIGKILL);
    ::waitpid(orphan, nullptr, 0);
  }
}

TEST(Lifetime, ExitFromASignalHandlerEndsTheProcessWhateverCallItInterrupts) {
  if (under_sanitizer) GTEST_SKIP() << "the sanitizer's allocator cannot be entered twice";
  for (int round = 0; round < 30; ++round) {
    EXPECT_TRUE(in_child([round] {
      ASSERT_EQ(std::atexit([] { ::_exit(0); }), 0);  // runs after the destructors of these four
      static std::array<std::byte, 100> bytes;
      static Endpoint endpoint = must(Endpoint::create({.mechanisms = "cma,relay"}));
      static const Peer peer = must(endpoint.connect(endpoint.address()));
      static const Export loan = must(endpoint.share(bytes, read_write));
      ::alarm(20);
      std::signal(SIGPROF, [](int) { std::exit(0); });  // NOLINT(*-signal-handler): as programs do
      const itimerval soon{.it_interval = {}, .it_value = {0, 1000}};
      ASSERT_EQ(::setitimer(ITIMER_PROF, &soon, nullptr), 0);
      for (;;) {
        Export other = must(endpoint.share(bytes, read_write));
        if (round % 2 != 0) must(other.revoke(0s));
      }
    }));
  }
}

TEST(Lifetime, AnOverwrittenLeaseTableNeitherEndsAViewNorKeepsAPeer) {
  for (const std::uint64_t damage : {0, 1, 2, 3}) {
    SCOPED_TRACE(damage);
    Loop loop;
    View view;
    for (int turn = 0; turn < 3; ++turn) {  // the last comes from the cache of mappings
      view = must(loop.peer.map(loop.loan.handle(), Access::remote_read));
    }
    for (auto& line : mapped_lease_tables().at(0)->cached_mappings) line.cell = damage;
    loop.peer.reset();
    EXPECT_TRUE(has_pattern(view.buffer().bytes(), 1));
    view.reset();
    ASSERT_TRUE(eventually([] { return mapped_lease_tables().empty(); }));
  }
}

TEST(Lifetime, AnOwnerThatExecsIsGoneThoughItsPidLives) {
  Borrower side{"cma", [](Owner& owner) {
                  const Export loan = owner.lend(owner.allocate(100, 1));
                  owner.link.await();
                  ::execlp("sleep", "sleep", "100", nullptr);
                }};
  const Bytes handle = side.next_handle();
  side.resume();
  EXPECT_ANY_THROW(side.await_pause());  // exec closes the link
  Bytes bytes(100);
  EXPECT_FAILS(side.peer.write(handle, 0, bytes), Errc::gone);
}

TEST(Lifetime, InheritedObjectsAreInertAndNewOnesWork) {
  Loop loop;
  View view = must(loop.peer.map(loop.loan.handle(), read_write));
  EXPECT_TRUE(in_child([&] {
    EXPECT_FAILS(loop.endpoint.share(loop.bytes, read_write), Errc::forked);
    EXPECT_FAILS(loop.endpoint.connect(loop.endpoint.address()), Errc::forked);
    EXPECT_FAILS(loop.peer.read(loop.loan.handle(), 0, loop.bytes), Errc::forked);
    EXPECT_FAILS(loop.loan.revoke(0s), Errc::forked);
    EXPECT_TRUE(view.stale());
    const Bytes address = copy_of(loop.endpoint.address());
    const Bytes handle = copy_of(loop.loan.handle());
    view.reset();
    loop.loan.reset();
    loop.peer.reset();
    loop.endpoint.reset();
    if (under_tsan) return;  // which allows no new thread here
    EXPECT_OK(must(must(Endpoint::create()).connect(address)).read(handle, 0, loop.bytes));
    EXPECT_TRUE(has_pattern(loop.bytes, 1));
  }));
  EXPECT_OK(loop.peer.read(loop.loan.handle(), 0, loop.bytes));
  EXPECT_FAILS(loop.loan.revoke(0s), Errc::timed_out);
}

TEST(Lifetime, AHundredThousandExportsAndViewsTakeNoDescriptors) {
  const std::size_t count = under_sanitizer ? 5000 : 100'000;
  Loop loop;
  must(loop.peer.read(loop.loan.handle(), 0, loop.bytes));
  const std::size_t descriptors = descriptor_count();
  const std::size_t resident = status_bytes("VmRSS");
  std::vector<Export> loans(count);
  std::vector<View> views(count);
  for (std::size_t i = 0; i < count; ++i) {
    loans[i] = must(loop.endpoint.share(loop.block.subspan(i % 5000, 1), read_write));
    views[i] = must(loop.peer.map(loans[i].handle(), Access::remote_read));
  }
  EXPECT_LE(descriptor_count(), descriptors);
  if (!under_sanitizer) {
    EXPECT_LT(status_bytes("VmRSS") - resident, count * 700);
  }
  for (std::size_t i = 0; i < count; ++i) {
    ASSERT_EQ(views[i].buffer().bytes()[0], loop.block[i % 5000]);
    views[i].reset();
    ASSERT_OK(loans[i].revoke(0s));
  }
}

TEST(ShareCheckpoint, IsBusyWhileAViewIsHeldAndThenChangesNothing) {
  Borrower side{"mapped", lends(100)};
  const Bytes handle = side.next_handle();
  View view = must(side.peer.map(handle, read_write));
  EXPECT_FAILS(checkpoint(Checkpoint::prepare), Errc::busy, "1 View is held");
  EXPECT_TRUE(side.sees(handle, 100, 1));
  EXPECT_OK(side.endpoint.connect(side.address));
  side.finish();
}

TEST(ShareCheckpoint, PrepareStopsTheThreadAndDropsMappingsAndResumeCarriesOn) {
  Borrower side{"mapped", lends(MiB)};
  const Bytes handle = side.next_handle();
  ASSERT_TRUE(side.sees(handle, MiB, 1));
  const std::size_t threads = thread_count();
  const std::size_t shared = status_bytes("RssShmem");

  ASSERT_OK(checkpoint(Checkpoint::prepare));
  EXPECT_TRUE(eventually([&] { return thread_count() == threads - 1; }));
  EXPECT_LT(status_bytes("RssShmem") + MiB / 2, shared);
  Bytes bytes(10);
  EXPECT_FAILS(side.peer.read(handle, 0, bytes), Errc::busy, "checkpoint");
  EXPECT_FAILS(side.peer.map(handle, read_write), Errc::busy, "checkpoint");
  EXPECT_FAILS(side.endpoint.share(bytes, read_write), Errc::busy, "checkpoint");

  ASSERT_OK(checkpoint(Checkpoint::resume));
  EXPECT_TRUE(side.sees(handle, MiB, 1));
  ASSERT_OK(checkpoint(Checkpoint::prepare));
  ASSERT_OK(checkpoint(Checkpoint::restart));
  EXPECT_FAILS(side.peer.read(handle, 0, bytes), Errc::stale, "connect again");
  side.peer = must(side.endpoint.connect(side.address));
  EXPECT_TRUE(side.sees(handle, MiB, 1));
  side.finish();
}

TEST(ShareCheckpoint, ATransferThatItOvertakesLeavesNothingMapped) {
  Borrower side{"mapped", lends(MiB)};
  const Bytes handle = side.next_handle();
  side.stop_owner();
  const std::size_t descriptors = descriptor_count();
  const std::size_t shared = status_bytes("RssShmem");
  std::jthread reader{[&] { EXPECT_TRUE(side.sees(handle, MiB, 1)); }};
  EXPECT_TRUE(eventually([&] { return descriptor_count() > descriptors; }));  // it awaits the pool
  EXPECT_OK(checkpoint(Checkpoint::prepare));
  EXPECT_EQ(::kill(side.owner.pid(), SIGCONT), 0);
  reader.join();
  EXPECT_LT(status_bytes("RssShmem"), shared + MiB / 2);
  EXPECT_OK(checkpoint(Checkpoint::resume));
  side.finish();
}

TEST(ShareCheckpoint, RestartGivesANewAddressAndStalesOldHandles) {
  for (const char* mechanism : {"cma", "relay", "xpmem"}) {
    Borrower side{mechanism, [](Owner& owner) {
                    const auto bytes = owner.allocate(100, 1);
                    Export old = owner.lend(bytes);
                    owner.link.await();
                    must(checkpoint(Checkpoint::prepare));
                    must(checkpoint(Checkpoint::restart));
                    owner.link.send(owner.endpoint.address());
                    const Export current = owner.lend(bytes);
                    EXPECT_OK(old.revoke(0s));
                    owner.link.await();
                  }};
    const Bytes old = side.next_handle();
    ASSERT_TRUE(side.sees(old, 100, 1));
    side.resume();
    const Bytes address = side.next_handle();
    const Bytes current = side.next_handle();
    EXPECT_FAILS(side.peer.mechanism(old), Errc::stale, "restarted");
    EXPECT_FAILS(side.peer.mechanism(current), Errc::stale, "connect again");
    EXPECT_FAILS(side.endpoint.connect(side.address), Errc::gone);
    side.peer = must(side.endpoint.connect(address));
    EXPECT_FAILS(side.peer.mechanism(old), Errc::stale);
    EXPECT_TRUE(side.sees(current, 100, 1));
    side.finish();
  }
}

TEST(ShareCheckpoint, APreparedOwnerStillCountsAsAliveUntilItDies) {
  Borrower side{"cma", [](Owner& owner) {
                  const Export loan = owner.lend(owner.allocate(100, 1));
                  must(checkpoint(Checkpoint::prepare));
                  owner.pause();
                }};
  const Bytes handle = side.next_handle();
  side.await_pause();
  EXPECT_TRUE(side.sees(handle, 100, 1));
  side.owner.kill();
  EXPECT_FAILS(side.peer.mechanism(handle), Errc::gone);
}

}  // namespace
}  // namespace pinyard::test
