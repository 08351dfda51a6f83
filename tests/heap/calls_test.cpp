// Calls of the program's own on the pages of a block.
#include <dlfcn.h>
#include <sys/wait.h>

#include <csignal>

#include "guest.hpp"
#include "os/kernel_abi.hpp"

namespace pinyard::test {
namespace {

constexpr std::size_t part = 128 * KiB;

bool faults(const std::function<void()>& touch) {
  const int status = Child{[&](Link&) { touch(); }}.wait();
  return WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV;
}

class OnABlock : public testing::Test {
 protected:
  void expect_the_rest_kept() const {
    EXPECT_TRUE(has_pattern(block.bytes().first(part), 1));
    EXPECT_TRUE(has_pattern(block.bytes().subspan(2 * part), 1, 2 * part));
  }

  // Whatever was done to the block must not outlive it.
  void TearDown() override {
    block.reset();
    const Heaped again{std::calloc(3, part), 3 * part};
    EXPECT_TRUE(is_shared(again.data()) && is_zeroes(again.bytes()));
    fill_pattern(again.bytes(), 2);
    EXPECT_TRUE(in_child([&] { EXPECT_TRUE(has_pattern(again.bytes(), 2)); }));
  }

  Heaped block = Heaped::filled(3 * part, 1);
  const std::span<std::byte> middle = block.bytes().subspan(part, part);
};

TEST_F(OnABlock, DontNeedZeroesAndFreesThePages) {
  const std::size_t before = arena_bytes();
  ASSERT_EQ(::madvise(middle.data(), part - 1, MADV_DONTNEED), 0);
  EXPECT_LE(arena_bytes(), before - part);
  EXPECT_TRUE(is_zeroes(middle));
  expect_the_rest_kept();
}

TEST_F(OnABlock, SoDoesItThroughSyscall) {
  ASSERT_EQ(::syscall(SYS_madvise, middle.data(), part, MADV_DONTNEED), 0);
  EXPECT_TRUE(is_zeroes(middle));
  expect_the_rest_kept();
}

TEST_F(OnABlock, FreeIsAccepted) {
  ASSERT_EQ(::madvise(middle.data(), part, MADV_FREE), 0);
  EXPECT_TRUE(is_zeroes(middle));
  expect_the_rest_kept();
}

TEST_F(OnABlock, BadAdviceIsRefusedAndChangesNothing) {
  EXPECT_EQ(::madvise(middle.data() + 1, part, MADV_DONTNEED), -1);
  EXPECT_EQ(errno, EINVAL);
  EXPECT_EQ(::madvise(middle.data(), SIZE_MAX, MADV_DONTNEED), -1);
  EXPECT_EQ(::madvise(middle.data(), 0, MADV_DONTNEED), 0);
  EXPECT_TRUE(has_pattern(block.bytes(), 1));
}

TEST_F(OnABlock, WipeOnForkLastsUntilItIsUndone) {
  ASSERT_EQ(::madvise(middle.data(), part, MADV_WIPEONFORK), 0);
  EXPECT_TRUE(in_child([&] {
    EXPECT_TRUE(is_zeroes(middle));
    expect_the_rest_kept();
    fill_pattern(middle, 5);
    EXPECT_TRUE(in_child([&] { EXPECT_TRUE(is_zeroes(middle)); }));
  }));
  ASSERT_EQ(::madvise(middle.data(), part, MADV_KEEPONFORK), 0);
  EXPECT_TRUE(in_child([&] { EXPECT_TRUE(has_pattern(block.bytes(), 1)); }));
  ASSERT_EQ(::madvise(middle.data(), part, MADV_WIPEONFORK), 0);
}

// libibverbs does both around each registration.
TEST_F(OnABlock, DontForkAndDoForkNeverLetAChildShare) {
  ASSERT_EQ(::madvise(middle.data(), part, MADV_DONTFORK), 0);
  EXPECT_TRUE(faults([&] { middle[0] = std::byte{0}; }));
  ASSERT_EQ(::madvise(middle.data(), part, MADV_DOFORK), 0);
  EXPECT_TRUE(in_child([&] {
    EXPECT_TRUE(has_pattern(block.bytes(), 1) && !is_shared(middle.data()));
    fill_pattern(middle, 5);
  }));
  EXPECT_TRUE(has_pattern(block.bytes(), 1));
}

TEST_F(OnABlock, ProtectionReachesAChildWithTheBytes) {
  ASSERT_EQ(::mprotect(middle.data(), part, PROT_NONE), 0);
  EXPECT_TRUE(faults([&] { middle[0] = std::byte{0}; }));
  EXPECT_TRUE(in_child([&] {
    ASSERT_EQ(::mprotect(middle.data(), part, PROT_READ), 0);
    EXPECT_TRUE(has_pattern(block.bytes(), 1));
  }));
}

TEST_F(OnABlock, DontNeedZeroesReadOnlyPages) {
  ASSERT_EQ(::mprotect(middle.data(), part, PROT_READ), 0);
  ASSERT_EQ(::madvise(middle.data(), part, MADV_DONTNEED), 0);
  EXPECT_TRUE(is_zeroes(middle));
}

TEST_F(OnABlock, LockedPagesRefuseDontNeed) {
  ASSERT_EQ(::mlock(middle.data(), os::page_size()), 0);
  EXPECT_EQ(::madvise(middle.data(), os::page_size(), MADV_DONTNEED), -1);
  EXPECT_TRUE(has_pattern(block.bytes(), 1));
}

TEST_F(OnABlock, RemappingMovesPrivatePages) {
  void* const moved = ::mremap(middle.data(), part, 4 * part, MREMAP_MAYMOVE);
  ASSERT_NE(moved, MAP_FAILED);
  const std::span bytes{static_cast<std::byte*>(moved), 4 * part};
  EXPECT_TRUE(has_pattern(bytes.first(part), 1, part) && is_zeroes(bytes.subspan(part)));
  fill_pattern(bytes, 5);
  expect_the_rest_kept();
  ::munmap(moved, 4 * part);
}

TEST_F(OnABlock, AMappingOnTopIsWhatAChildGets) {
  ASSERT_EQ(::mmap(middle.data(), part, PROT_READ | PROT_WRITE,
                   MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
            middle.data());
  fill_pattern(middle, 5);
  EXPECT_TRUE(in_child([&] {
    EXPECT_TRUE(has_pattern(middle, 5));
    expect_the_rest_kept();
  }));
}

TEST_F(OnABlock, AHoleStaysOne) {
  ASSERT_EQ(::munmap(middle.data(), part), 0);
  EXPECT_TRUE(in_child([&] {
    EXPECT_FALSE(is_shared(middle.data()));
    expect_the_rest_kept();
  }));
}

TEST(MemoryCalls, DoForkAfterFreeLetsNoChildShareEither) {
  void* const freed = Heaped{MiB}.data();
  ASSERT_EQ(::madvise(freed, MiB, MADV_DOFORK), 0);
  EXPECT_TRUE(in_child([&] { EXPECT_EQ(mapping_at(freed), ""); }));
}

TEST(MemoryCalls, ALockedBlockGoesBackWhenFreed) {
  Heaped block = Heaped::filled(40 * MiB, 1);
  ASSERT_EQ(::mlock(block.data(), os::page_size()), 0);
  block.reset();
  EXPECT_EQ(status_bytes("VmLck"), 0U);
  EXPECT_LT(arena_bytes(), 2 * MiB);
}

// A patch on ours would miss libc's own calls, and so leave stale registrations.
TEST(MemoryCalls, LibrariesThatPatchThemFindLibcs) {
  void* const libc = ::dlopen("libc.so.6", RTLD_NOW | RTLD_NOLOAD);
  for (const char* name : {"mmap", "munmap", "mremap", "madvise", "mprotect", "syscall"}) {
    EXPECT_EQ(::dlsym(RTLD_DEFAULT, name), ::dlsym(libc, name)) << name;
  }
}

TEST(MemoryCalls, UcxHearsOfEveryPageThatGoesBack) {
  void* const ucx = ::dlopen("libucs.so.0", RTLD_NOW | RTLD_GLOBAL);
  if (ucx == nullptr) GTEST_SKIP() << "UCX is not installed";
  struct Unmapped {
    void* address;
    std::size_t size;
  };
  using Handler = void(int, Unmapped*, void*);
  constexpr int vm_unmapped = 1 << 17;
  static std::atomic<const void*> watched{nullptr};
  static std::atomic<int> heard{0};
  const auto listen =
      reinterpret_cast<int (*)(int, int, Handler*, void*)>(::dlsym(ucx, "ucm_set_event_handler"));
  Handler* const handler = [](int, Unmapped* event, void*) {
    if (Range::of(event->address, event->size).overlaps(Range::of(watched.load(), 1))) ++heard;
  };
  ASSERT_EQ(listen(vm_unmapped, 0, handler, nullptr) & 0xff, 0);

  Heaped block = Heaped::filled(40 * MiB, 1);
  watched = block.data();
  ASSERT_TRUE(is_shared(block.data()));
  ASSERT_EQ(::madvise(block.data(), part, MADV_DONTNEED), 0);
  EXPECT_TRUE(is_zeroes(block.bytes().first(part)));
  EXPECT_GT(heard.exchange(0), 0);
  block.reset();
  EXPECT_GT(heard.exchange(0), 0);
}

}  // namespace
}  // namespace pinyard::test
