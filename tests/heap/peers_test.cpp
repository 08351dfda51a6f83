// process_vm_readv() and process_vm_writev() between two processes under `pinyard run`.
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include <csignal>

#include "guest.hpp"
#include "support/files.hpp"
#include "support/restrictions.hpp"

namespace pinyard::test {
namespace {

constexpr std::size_t lent = 2 * MiB;

// A child that lends a block of pattern 1. At each signal it takes a step, and answers.
class Owner {
 public:
  std::byte* block = nullptr;

  explicit Owner(const std::function<void(Heaped&)>& step = [](Heaped&) {})
      : child_{[&](Link& link) {
          ::prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
          for (Heaped own = Heaped::filled(lent, 1);; step(own)) {
            link.send_value(own.data());
            link.await();
          }
        }} {
    block = child_.link().receive_value<std::byte*>();
  }

  void step() {
    child_.link().signal();
    block = child_.link().receive_value<std::byte*>();
  }
  Child& child() { return child_; }

  // The bytes copied, or minus errno.
  long copy(decltype(&::process_vm_readv) call, std::span<std::byte> here, std::size_t offset = 0) {
    const iovec local{here.data(), here.size()};
    const iovec remote{block + offset, here.size()};
    const ssize_t copied = call(child_.pid(), &local, 1, &remote, 1, 0);
    return copied < 0 ? -errno : copied;
  }
  long read(std::span<std::byte> into, std::size_t offset = 0) {
    return copy(::process_vm_readv, into, offset);
  }
  long write(std::span<std::byte> from) { return copy(::process_vm_writev, from); }

  // Reads all of the block. A mapping shows as shared memory that has become resident here.
  void expect_mapped(std::uint64_t seed) {
    const Heaped into = Heaped::filled(lent, 0);
    const std::size_t before = status_bytes("RssShmem");
    ASSERT_EQ(read(into.bytes()), lent);
    EXPECT_TRUE(has_pattern(into.bytes(), seed));
    EXPECT_GE(status_bytes("RssShmem"), before + lent / 2);
  }

 private:
  Child child_;
};

TEST(Peers, ReadAndWriteThroughAMapping) {
  Owner owner{
      [](Heaped& block) { fill_pattern(block.bytes(), has_pattern(block.bytes(), 2) ? 3 : 4); }};
  owner.expect_mapped(1);
  ASSERT_EQ(owner.write(Heaped::filled(lent, 2).bytes()), lent);
  owner.step();
  const Heaped back{lent};
  EXPECT_TRUE(owner.read(back.bytes()) == lent && has_pattern(back.bytes(), 3));
}

TEST(Peers, AlsoThroughSyscallAndInPiecesOnTheStack) {
  Owner owner;
  std::array<std::byte, 30'000> here{};
  const std::array<iovec, 3> local{{{&here[0], 1}, {nullptr, 0}, {&here[1], here.size() - 1}}};
  const std::array<iovec, 2> remote{{{owner.block + 7, 20'000}, {owner.block + MiB, 20'000}}};
  ASSERT_EQ(
      ::syscall(SYS_process_vm_readv, owner.child().pid(), local.data(), 3L, remote.data(), 2L, 0L),
      here.size());
  EXPECT_TRUE(has_pattern(std::span{here}.first(20'000), 1, 7));
  EXPECT_TRUE(has_pattern(std::span{here}.subspan(20'000), 1, MiB));
  EXPECT_NE(contents_of("/proc/self/maps").find("pinyard-heap-1"), std::string::npos);
}

TEST(Peers, AnArenaMadeLaterIsMappedToo) {
  Owner owner{[](Heaped& block) {
    block = Heaped{GiB};
    fill_pattern(block.bytes().first(lent), 2);
  }};
  owner.expect_mapped(1);
  owner.step();
  owner.expect_mapped(2);
}

TEST(Peers, OtherMemoryGoesThroughTheKernel) {
  Owner owner{[](Heaped& block) { block = Heaped::filled(8 * KiB, 2); }};
  owner.expect_mapped(1);
  owner.step();
  const Heaped into{8 * KiB};
  EXPECT_TRUE(owner.read(into.bytes()) == 8 * KiB && has_pattern(into.bytes(), 2));
}

TEST(Peers, PagesThatTheOwnerReplacedAreReadAsTheyAreNow) {
  Owner owner{[](Heaped& block) {
    ASSERT_NE(::mmap(block.data() + MiB, MiB, PROT_READ | PROT_WRITE,
                     MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
              MAP_FAILED);
    fill_pattern(block.bytes(), 2);
  }};
  owner.expect_mapped(1);
  owner.step();
  const Heaped into{lent};
  EXPECT_TRUE(owner.read(into.bytes()) == lent && has_pattern(into.bytes(), 2));
}

TEST(Peers, BadRangesAreAnsweredAsTheKernelWould) {
  Owner owner{[](Heaped& block) { ::mprotect(block.data() + MiB, MiB, PROT_NONE); }};
  owner.expect_mapped(1);
  owner.step();
  const Heaped here{lent};
  EXPECT_EQ(owner.read(here.bytes()), MiB);
  EXPECT_EQ(owner.read(here.bytes().first(MiB), MiB), -EFAULT);
  EXPECT_EQ(owner.write(here.bytes()), MiB);

  const auto read_only = os::Mapping::create({.size = MiB, .protection = PROT_READ}).value();
  EXPECT_EQ(owner.read({read_only.data(), MiB}), -EFAULT);
  ASSERT_EQ(::mprotect(here.data(), MiB, PROT_READ), 0);
  EXPECT_EQ(owner.read(here.bytes().first(MiB)), -EFAULT);
}

TEST(Peers, ADeadOwnerGivesEsrchAndItsMemoryIsLetGo) {
  const Heaped into{lent};
  Heaped::filled(lent, 0).reset();  // so that the next is kept, and does not count as let go
  for (const bool asks_again : {true, false}) {
    Owner owner;
    owner.expect_mapped(1);
    const std::size_t mapped = status_bytes("RssShmem");
    const pid_t pid = owner.child().pid();
    ASSERT_EQ(::kill(pid, SIGKILL), 0);
    siginfo_t ended{};
    ::waitid(P_PID, pid, &ended, WEXITED | WNOWAIT);
    if (asks_again) {
      EXPECT_EQ(owner.read(into.bytes()), -ESRCH);
      EXPECT_EQ(owner.write(into.bytes()), -ESRCH);
    }
    EXPECT_TRUE(eventually([&] { return status_bytes("RssShmem") + lent / 2 < mapped; }));
  }
}

TEST(Peers, AnOwnerThatCallsExecNeverServesItsOldBytes) {
  Owner owner{[](Heaped&) { ::execlp("sleep", "sleep", "100", nullptr); }};
  owner.expect_mapped(1);
  owner.child().link().signal();
  const std::string name = "/proc/" + std::to_string(owner.child().pid()) + "/comm";
  ASSERT_TRUE(eventually([&] { return contents_of(name) == "sleep\n"; }));
  const Heaped into = Heaped::filled(lent, 0);
  owner.read(into.bytes());
  EXPECT_FALSE(has_pattern(into.bytes().first(KiB), 1));
}

TEST(Peers, AStoppedOwnerIsStillRead) {
  Owner owner;
  ASSERT_EQ(::kill(owner.child().pid(), SIGSTOP), 0);
  ::waitpid(owner.child().pid(), nullptr, WUNTRACED);
  const Heaped into{lent};
  EXPECT_TRUE(owner.read(into.bytes()) == lent && has_pattern(into.bytes(), 1));
}

TEST(Peers, AnOwnerThatClosedEveryDescriptorStillLends) {
  Owner owner{[](Heaped&) {
    for (int number = 0; number < 1024; ++number) {
      ucred other{};  // the link to the test must stay
      socklen_t size = sizeof other;
      ::getsockopt(number, SOL_SOCKET, SO_PEERCRED, &other, &size);
      if (other.pid != ::getppid()) ::close(number);
    }
  }};
  owner.step();
  owner.expect_mapped(1);
}

TEST(Peers, AnOwnerThatRefusesPtraceRefusesThisToo) {
  EXPECT_TRUE(in_child([] {
    become_ordinary_user();
    const auto refuse = [](Heaped&) { ::prctl(PR_SET_DUMPABLE, 0); };
    Owner early{refuse};
    Owner late{refuse};
    const Heaped into{lent};
    early.step();
    EXPECT_EQ(early.read(into.bytes()), -EPERM);
    late.expect_mapped(1);
    late.step();
    EXPECT_EQ(late.read(into.bytes()), -EPERM);
    EXPECT_EQ(late.write(into.bytes()), -EPERM);
  }));
}

TEST(Peers, WhereTheKernelRefusesSoDoesTheHeap) {
  Owner owner;
  deny_syscalls({SYS_process_vm_readv, SYS_process_vm_writev}, EPERM);
  EXPECT_EQ(owner.read(Heaped{lent}.bytes()), -EPERM);
}

TEST(Peers, UnlessTheOwnerAllowsItsUser) {
  if (!is_restarted([] {
        ::setenv("PINYARD_HEAP_ALLOW", "user", 1);
        deny_syscalls({SYS_process_vm_readv, SYS_process_vm_writev}, EPERM);
      })) {
    return;
  }
  Owner owner{[](Heaped& block) { block = Heaped::filled(8 * KiB, 2); }};
  owner.expect_mapped(1);
  owner.step();
  const Heaped here{8 * KiB};
  EXPECT_TRUE(owner.read(here.bytes()) == 8 * KiB && has_pattern(here.bytes(), 2));
}

}  // namespace
}  // namespace pinyard::test
