// Choosing mechanisms, and doing without those that a container denies.
#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>

#include "base/format.hpp"
#include "base/sanitizers.hpp"
#include "owner.hpp"
#include "support/files.hpp"
#include "support/restrictions.hpp"

namespace pinyard::test {
namespace {

std::string_view chosen_for_heap(std::string_view owners_list, std::string_view borrowers_list) {
  Side owner{{.mechanisms = owners_list}};
  const Export loan = must(owner.endpoint.share(owner.allocate(100, 1), read_write));
  Endpoint borrower = must(Endpoint::create({.mechanisms = borrowers_list}));
  return must(must(borrower.connect(owner.endpoint.address())).mechanism(loan.handle()));
}

TEST(Choice, GoesByPriorityAmongThoseThatBothListsAllow) {
  EXPECT_EQ(chosen_for_heap("^xpmem", ""), "cma");
  EXPECT_EQ(chosen_for_heap("", "relay,cma"), "cma");
  EXPECT_EQ(chosen_for_heap(" Relay , MAPPED ", ""), "relay");
  EXPECT_EQ(chosen_for_heap("", "^xpmem, cma"), "relay");
  EXPECT_EQ(chosen_for_heap("^cma ^xpmem", ""), "relay");
  must(configure("share.mechanisms=relay"));
  EXPECT_EQ(chosen_for_heap("", "cma,relay"), "relay");
  EXPECT_EQ(chosen_for_heap("cma", "cma,relay"), "cma");
}

TEST(Choice, ABadOrHopelessListSaysWhy) {
  EXPECT_FAILS(Endpoint::create({.mechanisms = "cma,realy"}), Errc::invalid, "did you mean relay");
  EXPECT_FAILS(Endpoint::create({.mechanisms = std::string(5000, 'x')}), Errc::invalid, "longer");
  EXPECT_FAILS(Endpoint::create({.mechanisms = "cma,^cma"}), Errc::unsupported, "list omits it");

  Endpoint only_cma = must(Endpoint::create({.mechanisms = "cma"}));
  Endpoint only_pools = must(Endpoint::create({.mechanisms = "mapped"}));
  EXPECT_FAILS(only_cma.connect(only_pools.address()), Errc::unsupported, "the owner has it off");
  Bytes heap(100);
  EXPECT_FAILS(only_pools.share(heap, read_write), Errc::unsupported, "[cma: this side's list");
}

// Ordinary memory stands in for a window, which the kernel's copies could not reach.
TEST(Choice, AWindowIsRelayed) {
  Bytes bytes = patterned(300001, 1);
  Endpoint endpoint = must(Endpoint::create());
  const Buffer window{Memory::mmio, Buffer{bytes}.address(), bytes.size()};
  Export loan = must(endpoint.share(window, read_write));
  Peer peer = must(endpoint.connect(endpoint.address()));
  EXPECT_EQ(must(peer.mechanism(loan.handle())), "relay");
  Bytes seen(bytes.size());
  ASSERT_OK(peer.read(loan.handle(), 0, seen));
  EXPECT_TRUE(has_pattern(seen, 1));
  fill_pattern(seen, 2);
  ASSERT_OK(peer.write(loan.handle(), 0, seen));
  ASSERT_OK(loan.revoke(0s));
  EXPECT_TRUE(has_pattern(bytes, 2));
}

void lend_heap_and_block(Owner& owner) {
  Pool pool = must(Pool::create({.size = MiB, .shared = true}));
  const Block block = must(pool.allocate(5000));
  fill_pattern(block.buffer().writable_bytes(), 1);
  const Export heap_loan = owner.lend(owner.allocate(5000, 1));
  const Export block_loan = owner.lend(block.buffer());
  owner.link.await();
}

void expect_works_by(Peer& peer, Wire handle, std::string_view mechanism) {
  Bytes bytes(5000);
  ASSERT_OK(peer.read(handle, 0, bytes));
  EXPECT_TRUE(has_pattern(bytes, 1));
  const Bytes written = patterned(5000, 2);
  ASSERT_OK(peer.write(handle, 0, written));
  ASSERT_OK(peer.read(handle, 0, bytes));
  EXPECT_TRUE(bytes == written);
  EXPECT_EQ(must(peer.mechanism(handle)), mechanism);
}

void expect_fallback(Borrower& side, std::string_view reason) {
  expect_works_by(side.peer, side.next_handle(), "relay");
  expect_works_by(side.peer, side.next_handle(), "mapped");
  EXPECT_FAILS(side.peer.supports("cma"), Errc::unsupported, reason);
  EXPECT_OK(side.peer.supports("relay"));
  side.finish();
}

TEST(Fallback, UnderASeccompFilterThatDeniesCmaAndPidfdGetfd) {
  for (const int number : {EPERM, ENOSYS}) {
    EXPECT_TRUE(in_child([number] {
      deny_syscalls({SYS_process_vm_readv, SYS_process_vm_writev, SYS_pidfd_getfd}, number);
      Borrower side{"^xpmem", lend_heap_and_block};
      EXPECT_EQ(side.peer.supports("cma").error().native(), number);
      expect_fallback(side, "refused");
    }));
  }
}

TEST(Fallback, WhenOnlyOneOfTheTwoCallsIsDenied) {
  for (const long call : {SYS_process_vm_readv, SYS_process_vm_writev}) {
    EXPECT_TRUE(in_child([call] {
      deny_syscalls({call}, EPERM);
      Borrower side{"^xpmem", lend_heap_and_block};
      EXPECT_FALSE(side.peer.supports("cma"));
      expect_fallback(side, "seccomp");
    }));
  }
}

TEST(Fallback, WhenCmaIsDeniedAfterConnecting) {
  EXPECT_TRUE(in_child([] {
    Borrower side{"^xpmem", lend_heap_and_block};
    EXPECT_OK(side.peer.supports("cma"));
    deny_syscalls({SYS_process_vm_readv}, EPERM);
    expect_fallback(side, "refused");
  }));
}

TEST(Fallback, WhenTheOwnerIsNotDumpable) {
  EXPECT_TRUE(in_child([] {
    become_ordinary_user();
    Borrower side{
        {.mechanisms = "^xpmem"}, lend_heap_and_block, [] { ::prctl(PR_SET_DUMPABLE, 0); }};
    expect_fallback(side, "dumpable");
  }));
}

// Returns in a grandchild, which is process 1 of new pid, user and network namespaces.
void enter_container() {
  const std::string user = concat("0 ", ::geteuid(), " 1");
  if (::unshare(CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNET) != 0) ::_exit(1);
  write_file("/proc/self/uid_map", user);
  if (const pid_t inner = ::fork(); inner != 0) {
    int status = -1;
    ::waitpid(inner, &status, 0);
    ::_exit(status == 0 ? 0 : 1);
  }
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
}

TEST(Fallback, BetweenSiblingNamespacesWhereBothHavePidOne) {
  if (!in_child(enter_container)) GTEST_SKIP() << "this machine refuses user namespaces here";
  const TempFolder folder;
  Child owner{[&](Link& link) {
    enter_container();
    const Endpoint unreachable = must(Endpoint::create());
    link.send(unreachable.address());
    Owner side{{.mechanisms = "^xpmem", .path = folder / "socket"}, link};
    lend_heap_and_block(side);
  }};
  Child borrower{[](Link& link) {
    enter_container();
    EXPECT_EQ(::getpid(), 1);
    Endpoint endpoint = must(Endpoint::create());
    EXPECT_FAILS(endpoint.connect(link.receive()), Errc::gone, "give it a path");
    Peer peer = must(endpoint.connect(link.receive()));
    EXPECT_FAILS(peer.supports("cma"), Errc::unsupported, "pid namespace");
    expect_works_by(peer, link.receive(), "relay");
    expect_works_by(peer, link.receive(), "mapped");
  }};
  for (int message = 0; message < 4; ++message) borrower.link().send(owner.link().receive());
  EXPECT_TRUE(borrower.succeeds());
  owner.link().signal();
  EXPECT_TRUE(owner.succeeds());
}

TEST(Fallback, WhenTheOwnersMainThreadHasExited) {
  if (under_sanitizer) GTEST_SKIP() << "a sanitizer needs the main thread";
  Borrower side{"^xpmem", [](Owner& owner) {
                  const Export loan = owner.lend(owner.allocate(5000, 1));
                  ::syscall(SYS_exit, 0);
                }};
  const Bytes handle = side.next_handle();
  ASSERT_TRUE(eventually([&] {
    return contents_of(concat("/proc/", side.owner.pid(), "/stat")).find(") Z") !=
           std::string::npos;
  }));
  expect_works_by(side.peer, handle, "relay");
}

}  // namespace
}  // namespace pinyard::test
