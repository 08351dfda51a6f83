// A process that closes every descriptor, as a daemon does, and lives on.
#include <fcntl.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>

#include <pinyard/process.hpp>

#include "os/kept_descriptor.hpp"
#include "os/kernel_abi.hpp"
#include "pool/fixtures.hpp"
#include "support/files.hpp"

namespace pinyard::test {
namespace {

constexpr int reused_numbers = 64;

// The application's own files take the numbers that the library had.
void close_all_and_reuse() {
  for (int fd = 3; fd < reused_numbers; ++fd) ::close(fd);
  for (int fd = 3; fd < reused_numbers; ++fd) ASSERT_EQ(::memfd_create("own", 0), fd);
}

void expect_reused_files_untouched() {
  for (int fd = 3; fd < reused_numbers; ++fd) {
    struct stat status {};
    EXPECT_TRUE(::fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && status.st_size == 0) << fd;
  }
}

// TSan reports every use of a closed descriptor, and UBSan opens pipes of its own.
constexpr bool can_close_descriptors = !under_sanitizer;

TEST(ClosedDescriptors, AKeptOneIsToldFromWhateverTakesItsNumber) {
  if (!can_close_descriptors) GTEST_SKIP() << "the sanitizer tracks descriptors";
  os::KeptDescriptor kept = must(os::make_event());
  const int number = kept.get();
  ::close(number);
  EXPECT_TRUE(kept.lost());
  ASSERT_EQ(::eventfd(0, 0), number);
  EXPECT_TRUE(kept.lost()) << "all eventfds have one inode";
  ::close(number);
  const os::KeptDescriptor next = must(os::make_event());
  kept.reset();
  EXPECT_EQ(next.get(), number);
}

void expect_member_to_keep_its_block(Pool pool) {
  Child member{[&](Link&) {
    const Block block = must(attach_to(pool).allocate(MiB));
    close_all_and_reuse();
    must(checkpoint(Checkpoint::prepare));  // which stops the library's threads
    ::raise(SIGSTOP);
  }};
  ASSERT_EQ(::waitpid(member.pid(), nullptr, WUNTRACED), member.pid());
  EXPECT_EQ(must(pool.reclaim()), 0U);
  EXPECT_EQ(pool.stats().members, 2U);
  member.kill();
  EXPECT_EQ(must(pool.reclaim()), MiB);
}

TEST(ClosedDescriptors, TheMemberKeepsItsBlocksUntilItDies) {
  if (!can_close_descriptors) GTEST_SKIP() << "the sanitizer tracks descriptors";
  expect_member_to_keep_its_block(shared_pool());
}

TEST(ClosedDescriptors, TheMemberKeepsItsBlocksOnOverlayfsToo) {
  if (!can_close_descriptors) GTEST_SKIP() << "the sanitizer tracks descriptors";
  const TempFolder folder;
  for (const char* part : {"lower", "upper", "work", "all"}) {
    std::filesystem::create_directory(folder / part);
  }
  const auto mount_privately = [&] {
    const std::string parts = concat("lowerdir=", folder / "lower", ",upperdir=", folder / "upper",
                                     ",workdir=", folder / "work");
    return ::unshare(CLONE_NEWNS) == 0 &&
           ::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0 &&
           ::mount("overlay", (folder / "all").c_str(), "overlay", 0, parts.c_str()) == 0;
  };
  if (!in_child([&] {
        ::_exit(mount_privately() && ::syscall(SYS_close_range, ~0U, ~0U, 0) == 0 ? 0 : 1);
      })) {
    GTEST_SKIP() << "overlayfs cannot be mounted here, or close_range is missing";
  }
  EXPECT_TRUE(in_child([&] {
    ASSERT_TRUE(mount_privately());
    expect_member_to_keep_its_block(
        must(Pool::create({.size = 2 * MiB, .path = folder / "all/pool"})));
  }));
}

TEST(ClosedDescriptors, TheMemberWorksOnAndHarmsNeitherNeighboursNorNewFiles) {
  if (!can_close_descriptors) GTEST_SKIP() << "the sanitizer tracks descriptors";
  const std::string name = concat("closed-", ::getpid());
  Pool pool = must(Pool::create({.size = 8 * MiB, .name = name}));
  const Block neighbours = stamped(pool, 7, 4 * MiB);
  EXPECT_TRUE(in_child([&] {
    {
      Pool own = must(Pool::find(name));
      Sender sender = must(own.sender("loop"));
      Receiver receiver = must(own.receiver("loop"));
      must(receiver.file_descriptor());
      send_stamped(own, sender, 1);
      must(receiver.receive(no_wait));
      close_all_and_reuse();

      send_stamped(own, sender, 2);
      EXPECT_EQ(stamp_of(must(receiver.receive(long_wait))), 2U);
      EXPECT_FAILS(own.allocate(6 * MiB), Errc::exhausted);
      EXPECT_FAILS(own.reclaim(), Errc::invalid, "has closed the pool's descriptor");
      EXPECT_TRUE(in_child(expect_reused_files_untouched));

      Pool again = must(Pool::find(name));
      EXPECT_EQ(again.stats().members, 3U);
      EXPECT_OK(again.check());
    }
    expect_reused_files_untouched();
  }));
  EXPECT_EQ(pool.stats().used, 4 * MiB);
}

}  // namespace
}  // namespace pinyard::test
