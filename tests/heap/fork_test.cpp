#include <dlfcn.h>
#include <pty.h>
#include <sched.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <ucontext.h>

#include <csignal>
#include <cstring>
#include <thread>

#include "guest.hpp"
#include "os/raw_syscall.hpp"
#include "support/restrictions.hpp"

namespace pinyard::test {
namespace {

int status_of(long pid) {
  int status = -1;
  EXPECT_EQ(::waitpid(static_cast<pid_t>(pid), &status, __WALL), pid);
  return status;
}

// Each side writes the block after the fork, and must not see the other's bytes.
struct Privacy {
  Heaped block = Heaped::filled(3 * MiB, 1);
  std::array<int, 2> parent_wrote{};

  Privacy() { EXPECT_EQ(::pipe(parent_wrote.data()), 0); }

  [[noreturn]] void be_child() {
    char byte = 0;
    const bool kept = ::read(parent_wrote[0], &byte, 1) == 1 && has_pattern(block.bytes(), 1);
    fill_pattern(block.bytes(), 3);
    const bool resized = block.resize(9 * MiB) && has_pattern(block.bytes().first(3 * MiB), 3);
    block.reset();
    ::_exit(kept && resized && has_pattern(Heaped::filled(MiB, 4).bytes(), 4) ? 0 : 1);
  }

  void be_parent(long child) {
    fill_pattern(block.bytes(), 2);
    EXPECT_EQ(::write(parent_wrote[1], "!", 1), 1);
    EXPECT_EQ(status_of(child), 0);
    EXPECT_TRUE(has_pattern(block.bytes(), 2));
  }

  void after(long result) { result == 0 ? be_child() : be_parent(result); }
};

TEST(Fork, EachSideKeepsItsOwnBytesAndTheParentItsPages) {
  Privacy privacy;
  privacy.after(::fork());
  EXPECT_TRUE(is_shared(privacy.block.data()));
}

TEST(Fork, AlsoWhereLibcForksByItself) {
  Privacy privacy;
  int terminal = -1;
  const auto fork_with_terminal = reinterpret_cast<decltype(&::forkpty)>(
      ::dlsym(::dlopen("libutil.so.1", RTLD_NOW), "forkpty"));
  privacy.after(fork_with_terminal(&terminal, nullptr, nullptr, nullptr));
}

#if __GLIBC_PREREQ(2, 34)
TEST(Fork, AlsoWithoutHandlers) {
  Privacy privacy;
  privacy.after(::_Fork());
}

TEST(Fork, AlsoFromASignalHandlerThatInterruptsMalloc) {
  static const Heaped block = Heaped::filled(100 * KiB, 1);
  static volatile std::sig_atomic_t good = 0;
  static volatile std::sig_atomic_t done = 0;
  std::signal(SIGALRM, [](int) {
    const pid_t child = ::_Fork();
    if (child == 0) ::_exit(has_pattern(block.bytes(), 1) ? 0 : 1);
    int status = -1;
    ::waitpid(child, &status, 0);
    good = good + (status == 0 ? 1 : 0);
    done = done + 1;
  });
  for (int round = 0; round < 50; ++round) {
    ::ualarm(200, 0);
    while (done == round) Heaped{100 * KiB}.reset();
  }
  EXPECT_EQ(good + 0, 50);
}
#endif

TEST(Fork, AlsoThroughSyscall) {
  Privacy privacy;
  privacy.after(::syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0));
}

TEST(Fork, AlsoThroughCloneOnAStackFromMalloc) {
  Privacy privacy;
  const Heaped stack{MiB};
  const auto child = [](void* given) -> int { static_cast<Privacy*>(given)->be_child(); };
  privacy.be_parent(::clone(child, stack.data() + MiB, SIGCHLD, &privacy));
}

TEST(Fork, AChildThatLibcNeverSawGetsNoSharedPageAndCanStillAllocate) {
  Heaped block = Heaped::filled(MiB, 1);
  Heaped freed{MiB};
  const long child = os::raw_syscall(SYS_clone, SIGCHLD);
  if (child == 0) {
    const bool absent = mapping_at(block.data()).empty();
    freed.reset();
    const Heaped own = Heaped::filled(MiB, 2);
    ::_exit(absent && !is_shared(own.data()) ? 0 : 1);
  }
  EXPECT_EQ(status_of(child), 0);
  EXPECT_TRUE(has_pattern(block.bytes(), 1));
}

TEST(Fork, SpawningCopiesNothing) {
  Heaped block = Heaped::filled(32 * MiB, 1);
  const std::size_t peak = status_bytes("VmHWM");
  EXPECT_EQ(std::system("true"), 0);
  EXPECT_EQ(::pclose(::popen("true", "r")), 0);
  std::strcpy(reinterpret_cast<char*>(block.data()), "true");
  const std::array<char*, 2> arguments{reinterpret_cast<char*>(block.data()), nullptr};
  pid_t child = 0;
  ASSERT_EQ(::posix_spawnp(&child, arguments[0], nullptr, nullptr, arguments.data(), environ), 0);
  EXPECT_EQ(status_of(child), 0);
  if ((child = ::vfork()) == 0) ::_exit(::execvp(arguments[0], arguments.data()));
  EXPECT_EQ(status_of(child), 0);
  EXPECT_LT(status_bytes("VmHWM"), peak + 8 * MiB);
  EXPECT_TRUE(is_shared(Heaped{MiB}.data()));
}

TEST(Fork, ASparseBlockStaysSparseOnBothSides) {
  const Heaped block{std::calloc(1, GiB), GiB};
  block.data()[GiB / 2] = std::byte{7};
  EXPECT_TRUE(in_child([&] {
    EXPECT_EQ(block.data()[GiB / 2], std::byte{7});
    EXPECT_LT(status_bytes("VmRSS"), 64 * MiB);
  }));
  EXPECT_LT(arena_bytes(), 4 * MiB);
}

TEST(Fork, AChildHasASharedHeapOfItsOwnAndCanForkInTurn) {
  Heaped inherited = Heaped::filled(MiB, 1);
  EXPECT_TRUE(in_child([&] {
    EXPECT_FALSE(is_shared(inherited.data()));
    Privacy privacy;
    EXPECT_TRUE(is_shared(privacy.block.data()));
    privacy.after(::fork());
    EXPECT_TRUE(in_child([&] { EXPECT_TRUE(has_pattern(inherited.bytes(), 1)); }));
    const void* const address = inherited.data();
    inherited.reset();
    EXPECT_EQ(mapping_at(address), "");
  }));
}

TEST(Fork, TheProgramsHandlersSeeAndChangeTheHeap) {
  static const Heaped block = Heaped::filled(MiB, 1);
  static bool seen = false;
  ::pthread_atfork([] { fill_pattern(block.bytes(), 2); }, [] { fill_pattern(block.bytes(), 3); },
                   [] { seen = has_pattern(block.bytes(), 2) && Heaped{MiB}.data() != nullptr; });
  EXPECT_TRUE(in_child([] { EXPECT_TRUE(seen); }));
}

TEST(Fork, WhileOtherThreadsAllocateFlushAndFork) {
  const Heaped block = Heaped::filled(MiB, 1);
  std::atomic<std::byte*> newest{nullptr};  // never freed while it stands here
  const auto fork_once = [&] {
    const pid_t child = ::fork();
    if (child == 0) {
      const std::byte* const last = newest.load();
      if (last != nullptr) (void)*static_cast<const volatile std::byte*>(last);
      ::_exit(has_pattern(block.bytes(), 1) && Heaped::filled(MiB, 2).data() != nullptr ? 0 : 1);
    }
    EXPECT_EQ(status_of(child), 0);
  };
  const auto repeat = [](auto work) {
    return std::jthread{[work](const std::stop_token& stop) {
      for (; !stop.stop_requested(); std::this_thread::yield()) work();
    }};
  };
  const auto allocating = repeat([&] {
    ::flockfile(stdout);  // fork() takes libc's list of streams, which fflush() holds for this one
    std::free(newest.exchange(static_cast<std::byte*>(std::malloc(200 * KiB))));
    ::funlockfile(stdout);
  });
  const auto flushing = repeat([] { std::fflush(nullptr); });
  const auto forking = repeat(fork_once);
  for (int i = 0; i < 20; ++i) fork_once();
}

void fork_from_a_coroutine() {
  static Privacy privacy;
  Heaped stack{256 * KiB};
  ucontext_t back{};
  ucontext_t coroutine{};
  ::getcontext(&coroutine);
  coroutine.uc_stack = {.ss_sp = stack.data(), .ss_size = stack.bytes().size()};
  coroutine.uc_link = &back;
  ::makecontext(
      &coroutine, [] { privacy.after(::fork()); }, 0);
  ASSERT_TRUE(is_shared(stack.data()));
  ::swapcontext(&back, &coroutine);
  stack.reset();
  EXPECT_TRUE(is_zeroes(Heaped{std::calloc(1, 256 * KiB), 256 * KiB}.bytes()));
}

TEST(Fork, FromAStackInABlock) { fork_from_a_coroutine(); }

TEST(Fork, FromAStackInABlockWhenThePoolsFileCannotBeOpened) {
  const Heaped first{MiB};
  deny_syscalls({SYS_readlinkat}, EACCES);
  fork_from_a_coroutine();
}

TEST(Fork, BesideAThreadWhoseStackIsABlock) {
  const Heaped stack{MiB};
  pthread_attr_t attributes;
  ::pthread_attr_init(&attributes);
  ASSERT_EQ(::pthread_attr_setstack(&attributes, stack.data(), MiB), 0);
  pthread_t thread{};
  const auto sleep = [](void*) -> void* { return ::pause(), nullptr; };
  ASSERT_EQ(::pthread_create(&thread, &attributes, sleep, nullptr), 0);
  Privacy privacy;
  privacy.after(::fork());
  ::pthread_cancel(thread);
  ::pthread_join(thread, nullptr);
}

TEST(Fork, WithNoRoomForACopyBothSidesBecomePrivate) {
  Privacy privacy;
  const Heaped large{std::calloc(1, 256 * MiB), 256 * MiB};
  large.data()[MiB] = std::byte{7};
  const rlimit limit{status_bytes("VmSize") + 200 * MiB, RLIM_INFINITY};
  ASSERT_EQ(os::raw_syscall(SYS_prlimit64, 0, RLIMIT_AS, os::as_argument(&limit)), 0);
  EXPECT_TRUE(
      in_child([&] { EXPECT_EQ(std::exchange(large.data()[MiB], std::byte{8}), std::byte{7}); }));
  EXPECT_EQ(large.data()[MiB], std::byte{7});
  EXPECT_FALSE(is_shared(large.data()));
  privacy.after(::fork());
}

}  // namespace
}  // namespace pinyard::test
