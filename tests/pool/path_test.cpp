// Whose file lies at a pool's path, and whether it is still the same one.
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "pool/fixtures.hpp"
#include "support/files.hpp"

namespace pinyard::test {
namespace {

TEST(PoolPath, OfAnotherUserIsDeniedUnlessAskedFor) {
  const TempFolder folder;
  const std::string path = folder / "planted";
  const Pool theirs = must(Pool::create({.size = MiB, .path = path}));
  if (::chown(path.c_str(), ::geteuid() + 1, -1) != 0) GTEST_SKIP() << "chown is denied";
  EXPECT_FAILS(Pool::open(path), Errc::denied, "any_owner");
  EXPECT_FAILS(Pool::join_or_create({.size = MiB, .path = path}), Errc::denied, "belongs to user");
  EXPECT_EQ(must(Pool::open(path, {.any_owner = true})).id(), theirs.id());
  EXPECT_OK(Pool::join_or_create({.size = MiB, .path = path, .any_owner = true}));
  EXPECT_OK(Pool::attach(theirs.descriptor()));
}

TEST(PoolPath, GetsNoSecondPoolUntilTheLastMemberOfARemovedOneHasGone) {
  for (const bool with_folder : {false, true}) {
    const TempFolder folder;
    const std::string path = folder / "frames";
    Pool first = must(Pool::create({.size = MiB, .path = path}));
    Child member{[&](Link& link) {
      const Pool own = with_folder ? attach_to(first) : must(Pool::open(path));
      link.signal();
      link.await();
    }};
    member.link().await();
    std::filesystem::remove_all(with_folder ? folder.path() : path);
    std::filesystem::create_directory(folder.path());
    EXPECT_FAILS(first.check(), Errc::stale, "removed or replaced");
    EXPECT_OK(first.allocate(64));
    first.reset();
    EXPECT_FAILS(Pool::create({.size = MiB, .path = folder / "./frames"}), Errc::busy, "removed");
    EXPECT_OK(Pool::create({.size = MiB, .path = folder / "other"}));
    member.kill();
    EXPECT_OK(Pool::join_or_create({.size = MiB, .path = path}));
  }
}

TEST(PoolPath, RefusesAFileThatHasReplacedOneWithMembers) {
  const TempFolder folder;
  const std::string path = folder / "frames";
  Pool first = must(Pool::create({.size = MiB, .path = path}));
  must(Pool::create({.size = MiB, .path = folder / "next"}));
  std::filesystem::rename(folder / "next", path);
  EXPECT_FAILS(Pool::join_or_create({.size = MiB, .path = path}), Errc::busy, "replaced");
  EXPECT_FAILS(first.check(), Errc::stale);
  first.reset();
  EXPECT_OK(Pool::open(path));
}

}  // namespace
}  // namespace pinyard::test
