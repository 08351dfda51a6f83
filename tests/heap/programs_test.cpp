// The command, and real programs under it.
#include <filesystem>

#include "guest.hpp"
#include "support/files.hpp"

namespace pinyard::test {
namespace {

Finished run_counted(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), {COMMAND, "run"});
  return run_program(arguments, [] {
    ::unsetenv("LD_PRELOAD");
    ::setenv("PINYARD_HEAP_PRINT_STATS", "yes", 1);
  });
}

Finished run_plain(const std::vector<std::string>& arguments) {
  return run_program(arguments, [] { ::unsetenv("LD_PRELOAD"); });
}

bool is_installed(const std::string& program) {
  return run_plain({"sh", "-c", "command -v " + program}).status == 0;
}

void expect_shared_blocks(const Finished& finished) {
  EXPECT_EQ(finished.status, 0) << finished.err;
  EXPECT_GT(reported(finished.err, "shared"), 0U) << finished.err;
}

TEST(RunCommand, PassesOnEveryArgumentAndTheStatus) {
  const Finished finished = run_plain({COMMAND, "run", "sh", "-c", "printf '%s|' \"$@\"; exit 7",
                                       "sh", "--help", "--", "", "[a,b]", "--json", "run", "-xy"});
  EXPECT_EQ(finished.out, "--help|--||[a,b]|--json|run|-xy|");
  EXPECT_EQ(finished.err, "");
  EXPECT_EQ(finished.status, 7);
}

TEST(RunCommand, SaysWhyAProgramCannotRun) {
  const Finished missing = run_plain({COMMAND, "run", "--", "no-such-program"});
  EXPECT_EQ(missing.status, 127);
  EXPECT_NE(missing.err.find("no-such-program"), std::string::npos);
  EXPECT_EQ(run_plain({COMMAND, "run", "/"}).status, 126);
  EXPECT_EQ(run_plain({COMMAND, "run"}).status, 2);
  EXPECT_EQ(run_plain({COMMAND, "run", "--help"}).status, 0);
}

TEST(RunCommand, WorksFromAFolderWithASpaceAndRunsOnWithoutItsLibrary) {
  namespace fs = std::filesystem;
  const TempFolder folder;
  const fs::path moved = folder / "my tools";
  fs::create_directories(moved / "bin");
  fs::create_directories(moved / "lib");
  fs::copy(COMMAND, moved / "bin");
  const std::vector<std::string> command{moved / "bin/pinyard", "run", "cat", "/proc/self/maps"};
  const Finished bare = run_plain(command);
  EXPECT_EQ(bare.status, 0);
  EXPECT_NE(bare.err.find("using the ordinary heap"), std::string::npos);
  fs::copy(fs::path{COMMAND}.parent_path() / "../lib/pinyard", moved / "lib/pinyard",
           fs::copy_options::recursive);
  EXPECT_NE(run_plain(command).out.find("my tools/lib/pinyard/libpinyard-heap.so"),
            std::string::npos);
}

TEST(RunCommand, ReportsTheBytesThatWentEachWay) {
  const Finished finished = run_counted({std::filesystem::read_symlink("/proc/self/exe"),
                                         "--gtest_filter=Peers.OtherMemoryGoesThroughTheKernel"});
  expect_shared_blocks(finished);
  EXPECT_EQ(reported(finished.err, "mapped"), 2 * MiB);
  EXPECT_EQ(reported(finished.err, "kernel"), 8 * KiB);
}

TEST(Programs, PythonWithMultiprocessing) {
  if (!is_installed("python3")) GTEST_SKIP() << "python3 is not installed";
  const Finished finished = run_counted({"python3", PROGRAMS "/workers.py", EXTENSION});
  expect_shared_blocks(finished);
  EXPECT_EQ(finished.out, "same\n");
}

TEST(Programs, TheCompilerWritesTheSameCode) {
  const std::vector<std::string> command{COMPILER, "-O1", "-S",
                                         "-o",     "-",   std::string{PROGRAMS} + "/extension.cpp"};
  const Finished finished = run_counted(command);
  expect_shared_blocks(finished);
  EXPECT_EQ(finished.out, run_plain(command).out);
}

TEST(Programs, GitPacksClonesAndChecks) {
  if (!is_installed("git")) GTEST_SKIP() << "git is not installed";
  const TempFolder folder;
  expect_shared_blocks(run_counted({"sh", "-ec", R"(
    cd "$0"; unset GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE; git init -q first; cd first
    for last in 60000 61000; do
      seq $last > numbers; git add numbers
      git -c user.name=test -c user.email=test@localhost -c commit.gpgsign=false commit -qm $last
    done
    git repack -adq; git clone -q --no-local . ../second; cd ../second
    git fsck --strict; seq 61000 | cmp - numbers)",
                                    folder.path()}));
}

TEST(Programs, Fortran) {
  if (!is_installed("gfortran")) GTEST_SKIP() << "gfortran is not installed";
  const TempFolder folder;
  ASSERT_EQ(run_plain({"gfortran", "-o", folder / "arrays", PROGRAMS "/arrays.f90"}).status, 0);
  const Finished finished = run_counted({folder / "arrays"});
  expect_shared_blocks(finished);
  EXPECT_EQ(finished.out, "20000200000\n");
}

}  // namespace
}  // namespace pinyard::test
