#include <sys/stat.h>

#include <filesystem>

#include "pool/backing/storage.hpp"
#include "support/child.hpp"
#include "support/files.hpp"
#include "support/pattern.hpp"
#include "support/results.hpp"

namespace pinyard::test {
namespace {

namespace fs = std::filesystem;

std::size_t bytes_on_disk(const std::string& path) {
  struct stat status {};
  ::stat(path.c_str(), &status);
  return static_cast<std::size_t>(status.st_blocks) * 512;
}

TEST(Backing, AFileIsPrivateAndReservedWhateverTheUmask) {
  for (const char* parent : {"/tmp", "/dev/shm"}) {
    const TempFolder folder{parent};
    const std::string path = folder / "a pool, 'named' oddly";
    const mode_t mask = ::umask(0277);
    EXPECT_OK(Pool::create({.size = 4 * MiB, .path = path}));
    ::umask(mask);
    EXPECT_EQ(fs::status(path).permissions(), fs::perms{0600});
    EXPECT_GE(bytes_on_disk(path), fs::file_size(path));
  }
}

TEST(Backing, AnExistingFileIsNeverReplaced) {
  const TempFolder folder;
  const std::string path = folder / "pool";
  pool::Storage late = must(pool::reserve_storage({.path = path}, MiB));
  write_file(path, "precious");
  EXPECT_FAILS(late.publish(), Errc::busy, "exists already");
  EXPECT_FAILS(Pool::create({.size = MiB, .path = path}), Errc::busy, "Pool::open");
  EXPECT_EQ(contents_of(path), "precious");
}

TEST(Backing, ACreatorThatDiesHalfWayLeavesNoFile) {
  const TempFolder folder{"/dev/shm"};  // an older overlayfs has no O_TMPFILE
  const std::string path = folder / "pool";
  Child creator{[&](Link& link) {
    const pool::Storage unfinished = must(pool::reserve_storage({.path = path}, MiB));
    link.signal();
    link.await();
  }};
  creator.link().await();
  EXPECT_FAILS(Pool::open(path), Errc::invalid, "No such file");
  creator.kill();
  EXPECT_TRUE(fs::is_empty(folder.path()));
  EXPECT_OK(Pool::create({.size = MiB, .path = path}));
}

TEST(Backing, ASparseCopyIsFilledInWhenItIsOpened) {
  const TempFolder folder;
  const std::string path = folder / "pool";
  EXPECT_OK(Pool::create({.size = 8 * MiB, .path = path}));
  ASSERT_EQ(run_program({"cp", "--sparse=always", path, folder / "copy"}).status, 0);
  ASSERT_LT(bytes_on_disk(folder / "copy"), 8 * MiB);
  EXPECT_OK(Pool::open(folder / "copy"));
  EXPECT_GE(bytes_on_disk(folder / "copy"), fs::file_size(path));
}

TEST(Backing, OptionsThatCannotBeMetAreRefused) {
  const TempFolder folder{"/dev/shm"};
  const std::string path = folder / "pool";
  EXPECT_FAILS(Pool::create({.size = MiB, .page_size = 3000}), Errc::invalid, "page size of 3000");
  EXPECT_FAILS(Pool::create({.size = MiB, .page_size = 128 * MiB}), Errc::unsupported, "128 MiB");
  EXPECT_FAILS(Pool::create({.size = MiB, .path = path, .page_size = 2 * MiB}), Errc::unsupported,
               "hugetlbfs");
  EXPECT_FAILS(Pool::create({.size = MiB, .node = 1000}), Errc::invalid, "node 1000");
  EXPECT_FAILS(Pool::create({.size = MiB, .node = -2}), Errc::invalid, "node -2");
  EXPECT_FAILS(Pool::create({.size = MiB, .path = folder / "absent/pool"}), Errc::invalid,
               "absent");
  EXPECT_FAILS(Pool::create({.size = MiB, .memory = Memory::mmio}), Errc::invalid, "path");
  EXPECT_TRUE(fs::is_empty(folder.path()));
}

// A plain file stands in for a device's window here.
TEST(Backing, AllocatingNeverTouchesAWindow) {
  const TempFolder folder;
  const std::string path = folder / "window";
  write_file(path, std::string(MiB, 'w'));
  EXPECT_FAILS(Pool::create({.size = 2 * MiB, .memory = Memory::mmio, .path = path}),
               Errc::exhausted, "has 1 MiB");
  Pool pool = must(Pool::create({.memory = Memory::mmio, .path = path}));
  ASSERT_EQ(::mprotect(reinterpret_cast<void*>(pool.extent().address()), MiB, PROT_NONE), 0);
  for (const std::size_t size : {64 * KiB, MiB, std::size_t{1}}) EXPECT_OK(pool.allocate(size));
  EXPECT_OK(pool.trim());
  EXPECT_OK(pool.check());
  EXPECT_TRUE(contents_of(path) == std::string(MiB, 'w'));
}

}  // namespace
}  // namespace pinyard::test
