// What a program does to its whole process.
#include <fcntl.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <ucontext.h>

#include <csignal>
#include <fstream>
#include <thread>

#include "guest.hpp"
#include "support/restrictions.hpp"

namespace pinyard::test {
namespace {

void expect_the_ordinary_heap() {
  Heaped block = Heaped::filled(MiB, 1);
  EXPECT_FALSE(is_shared(block.data()));
  EXPECT_TRUE(block.resize(8 * MiB) && has_pattern(block.bytes().first(MiB), 1));
}

void limit(int resource, rlim_t most) {
  const rlimit both{most, most};
  ASSERT_EQ(::setrlimit(static_cast<__rlimit_resource_t>(resource), &both), 0);
}

class UnderLimit : public testing::TestWithParam<std::pair<int, rlim_t>> {};

TEST_P(UnderLimit, TheProgramRunsOnTheOrdinaryHeap) {
  if (is_restarted([] { limit(GetParam().first, GetParam().second); })) expect_the_ordinary_heap();
}

INSTANTIATE_TEST_SUITE_P(Process, UnderLimit,
                         testing::Values(std::pair<int, rlim_t>{RLIMIT_FSIZE, 64 * KiB},
                                         std::pair<int, rlim_t>{RLIMIT_AS, 200 * MiB},
                                         std::pair<int, rlim_t>{RLIMIT_DATA, 200 * MiB},
                                         std::pair<int, rlim_t>{RLIMIT_NOFILE, 6}));

TEST(Process, SoDoesItWhereMemfdIsDenied) {
  if (is_restarted([] { deny_syscalls({SYS_memfd_create}, EPERM); })) expect_the_ordinary_heap();
}

TEST(Process, SoDoesItWithABadSetting) {
  if (is_restarted([] { ::setenv("PINYARD_HEAP_MIN_SIZE", "many", 1); })) {
    expect_the_ordinary_heap();
  }
}

TEST(Process, ALimitSetLaterIsNotSpentOnFreeSpace) {
  const Heaped kept = Heaped::filled(MiB, 1);
  Heaped{2 * GiB}.reset();
  limit(RLIMIT_AS, GiB);
  EXPECT_NE(Heaped{400 * MiB}.data(), nullptr);
  EXPECT_EQ(Heaped{2 * GiB}.data(), nullptr);
  EXPECT_TRUE(in_child([&] { EXPECT_TRUE(has_pattern(kept.bytes(), 1)); }));
}

TEST(Process, LockingAllLeavesFreeSpaceOut) {
  const Heaped kept = Heaped::filled(MiB, 1);
  if (::mlockall(MCL_CURRENT) != 0) GTEST_SKIP() << "it needs a higher ulimit -l";
  EXPECT_LT(status_bytes("RssShmem"), 32 * MiB);
  EXPECT_TRUE(has_pattern(kept.bytes(), 1));
}

TEST(Process, HasNoThreadUntilALargeBlockAndNeverADescriptor) {
  EXPECT_TRUE(in_child([] {
    const std::size_t descriptors = descriptor_count();
    EXPECT_EQ(thread_count(), 1U);
    EXPECT_TRUE(is_shared(Heaped{MiB}.data()));
    EXPECT_EQ(descriptor_count(), descriptors);
  }));
}

TEST(Process, APipeStillEndsWhenTheProgramClosesIt) {
  EXPECT_TRUE(in_child([] {
    std::array<int, 2> ends{};
    ASSERT_EQ(::pipe2(ends.data(), O_NONBLOCK), 0);
    EXPECT_TRUE(is_shared(Heaped{MiB}.data()));
    ::close(ends[1]);
    char byte = 0;
    EXPECT_EQ(::read(ends[0], &byte, 1), 0);
  }));
}

TEST(Process, MayCloseAndReuseEveryDescriptor) {
  const Heaped block = Heaped::filled(MiB, 1);
  for (int number = 3; number < 1024; ++number) ::close(number);
  for (int number = 3; number < 64; ++number) ASSERT_EQ(::dup(STDERR_FILENO), number);
  EXPECT_TRUE(is_shared(Heaped{GiB}.data()));
  EXPECT_TRUE(in_child([&] {
    EXPECT_TRUE(has_pattern(block.bytes(), 1));
    for (int number = 3; number < 64; ++number) EXPECT_NE(::fcntl(number, F_GETFD), -1);
  }));
}

TEST(Process, EndsWhenItsMainThreadLeavesLast) {
  const pid_t child = ::fork();
  if (child == 0) {
    // Past GoogleTest's frames, which would catch the unwinding.
    static ucontext_t bare;
    static std::array<char, 256 * KiB> stack;
    ::getcontext(&bare);
    bare.uc_stack = {.ss_sp = stack.data(), .ss_size = stack.size()};
    ::makecontext(
        &bare, [] { is_shared(Heaped{MiB}.data()) ? ::pthread_exit(nullptr) : ::_exit(1); }, 0);
    ::setcontext(&bare);
  }
  int status = -1;
  const bool ended = eventually([&] { return ::waitpid(child, &status, WNOHANG) == child; });
  if (!ended) ::kill(child, SIGKILL);
  EXPECT_EQ(status, 0);
}

TEST(Process, MayEnterAUserNamespace) {
  if (!in_child([] { ASSERT_EQ(::syscall(SYS_unshare, CLONE_NEWUSER), 0); })) {
    GTEST_SKIP() << "this machine makes no user namespaces";
  }
  EXPECT_TRUE(in_child([] {
    const Heaped block = Heaped::filled(MiB, 1);
    ASSERT_TRUE(is_shared(block.data()));
    EXPECT_EQ(::unshare(CLONE_NEWUSER), 0);
    EXPECT_TRUE(in_child([&] { EXPECT_TRUE(has_pattern(block.bytes(), 1)); }));
  }));
}

TEST(Process, ASignalThatTheProgramBlocksWaitsForIt) {
  EXPECT_TRUE(is_shared(Heaped{MiB}.data()));
  sigset_t wanted;
  ::sigemptyset(&wanted);
  ::sigaddset(&wanted, SIGTERM);
  ::pthread_sigmask(SIG_BLOCK, &wanted, nullptr);
  ::kill(::getpid(), SIGTERM);
  EXPECT_TRUE(in_child([] {
    sigset_t blocked;
    ::pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
    EXPECT_TRUE(::sigismember(&blocked, SIGTERM) == 1 && ::sigismember(&blocked, SIGINT) == 0);
  }));
  EXPECT_EQ(::sigwaitinfo(&wanted, nullptr), SIGTERM);
}

TEST(Process, MallocIsNoCancellationPoint) {
  EXPECT_TRUE(in_child([] {
    bool finished = false;
    std::thread{[&] {
      ::pthread_cancel(::pthread_self());
      Heaped block{40 * MiB};
      const Heaped neighbour{MiB};
      finished = block.resize(300 * MiB);
    }}.join();
    EXPECT_TRUE(finished);
  }));
}

TEST(Process, ACoreDumpHasTheBlocksAndNotTheFreeSpace) {
  const auto is_dumped = [](const std::byte* address) {
    std::ifstream maps{"/proc/self/smaps"};
    const std::string wanted = mapping_at(address);
    std::string line;
    while (std::getline(maps, line) && line != wanted) {
    }
    while (std::getline(maps, line) && !line.starts_with("VmFlags:")) {
    }
    return line.starts_with("VmFlags:") && line.find(" dd") == std::string::npos;
  };
  const Heaped block{MiB};
  EXPECT_TRUE(is_dumped(block.data()));
  ASSERT_TRUE(is_shared(block.data() + 64 * MiB));
  EXPECT_FALSE(is_dumped(block.data() + 64 * MiB));
}

}  // namespace
}  // namespace pinyard::test
