// Runs examples/stream as a user does.

#include <fcntl.h>
#include <gmock/gmock-matchers.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <csignal>
#include <filesystem>
#include <thread>

#include "base/arithmetic.hpp"
#include "base/format.hpp"
#include "base/sanitizers.hpp"
#include "support/child.hpp"
#include "support/files.hpp"
#include "support/pattern.hpp"
#include "support/restrictions.hpp"
#include "support/results.hpp"

namespace pinyard::test {
namespace {

testing::AssertionResult mentions(const std::string& text, std::string_view words) {
  if (text.find(words) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "no \"" << words << "\" in: " << text;
}

void expect_one_line(const Finished& run, std::string_view words) {
  EXPECT_NE(run.status, 0);
  EXPECT_EQ(std::count(run.err.begin(), run.err.end(), '\n'), 1) << run.err;
  EXPECT_TRUE(mentions(run.err, words));
}

class StreamExample : public testing::Test {
 protected:
  void make_input(std::size_t size) {
    data.resize(size);
    fill_pattern(std::as_writable_bytes(std::span{data}), size);
    write_file(in, data);
  }

  void expect_copied(const Finished& run) {
    EXPECT_EQ(run.status, 0) << run.err;
    EXPECT_TRUE(contents_of(out) == data);
  }

  // Streams from a FIFO that stays open, and kills one side once a block has gone through.
  Finished run_and_kill(bool the_receiver) {
    ::mkfifo(in.c_str(), 0600);
    const std::string pid_file = folder / "pid";
    Child killer{[&](Link& link) {
      const os::Descriptor fifo = must(os::open_file(in, O_WRONLY));
      const std::string block(256 * KiB, 'x');
      ASSERT_EQ(::write(fifo.get(), block.data(), block.size()), std::ssize(block));
      ASSERT_TRUE(eventually([&] { return std::filesystem::file_size(out) == block.size(); }));
      const std::string sender = contents_of(pid_file);
      const std::string children =
          contents_of(concat("/proc/", sender, "/task/", sender, "/children"));
      ::kill(std::stoi(the_receiver ? children : sender), SIGKILL);
      link.await();
    }};
    write_file(out, "");
    // cat ends when both processes have let go of their standard error.
    return run_program({"bash", "-c",
                        R"(set -o pipefail; exec 3>&2 2>/dev/null
                           sh -c 'printf $$ >"$0"; exec "$@"' "$@" 2>&1 | cat >&3)",
                        "bash", pid_file, STREAM, in, out});
  }

  TempFolder folder;
  std::string in = folder / "in";
  std::string out = folder / "out";
  std::string data;
};

TEST_F(StreamExample, CopiesFilesOfAwkwardSizes) {
  for (const std::size_t size : {20 * MiB + 13, 256 * KiB, std::size_t{1}, std::size_t{0}}) {
    make_input(size);
    const Finished run = run_program({STREAM, in, out});
    expect_copied(run);
    EXPECT_TRUE(mentions(run.out, concat(" ", size, " bytes")));
    EXPECT_TRUE(mentions(run.out, "cache hits"));
    EXPECT_TRUE(mentions(run.out, "\npipe "));
  }
}

TEST_F(StreamExample, ShowsProgressOnlyOnATerminal) {
  make_input(256 * KiB);
  EXPECT_EQ(run_program({STREAM, in, out}).err.find('%'), std::string::npos);

  const os::Descriptor screen{::posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC)};
  if (!screen || ::unlockpt(screen.get()) != 0) GTEST_SKIP() << "there are no pseudo-terminals";
  const os::Descriptor terminal = must(os::open_file(::ptsname(screen.get()), O_RDWR));
  expect_copied(run_program({STREAM, in, out}, [&] { ::dup2(terminal.get(), STDERR_FILENO); }));
  ASSERT_EQ(::write(terminal.get(), "$", 1), 1);
  std::string shown;
  for (char letter = 0; ::read(screen.get(), &letter, 1) == 1 && letter != '$';) shown += letter;
  EXPECT_TRUE(mentions(shown, "#] 100%"));
}

TEST_F(StreamExample, CopiesFromAPipeToAPipe) {
  make_input(5 * MiB + 1);
  expect_copied(run_program(
      {"bash", "-c", R"(set -o pipefail; cat "$1" | "$0" - - | cat >"$2")", STREAM, in, out}));
}

TEST_F(StreamExample, MakesAndVerifiesItsOwnData) {
  // It times no disk, so it needs no folder for scratch files.
  const Finished run = run_program({STREAM}, [] { ::setenv("TMPDIR", "/nonexistent", 1); });
  EXPECT_EQ(run.status, 0) << run.err;
  EXPECT_THAT(
      run.out,
      testing::MatchesRegex(
          "pinyard +268435457 bytes +[0-9]+ MiB/s   [a-z_]+: [0-9]+ cache hits, [0-9]+ misses\n"
          "pipe +268435457 bytes +[0-9]+ MiB/s\n"
          "verified: the output equals the input\n"));
}

TEST_F(StreamExample, TheChecksumSeesAChangedByteAndSwappedBlocks) {
  make_input(512 * KiB + 1);
  const auto checksum = [&](const std::string& bytes) {
    write_file(in, bytes);
    return run_program({"bash", "-c", R"(cat "$1" | "$0" --drain --checksum)", STREAM, in}).out;
  };
  const std::string right = checksum(data);
  EXPECT_EQ(checksum(data), right);
  for (const std::size_t at : {std::size_t{0}, std::size_t{31}, 300 * KiB, 512 * KiB}) {
    std::string changed = data;
    changed[at] ^= 1;
    EXPECT_NE(checksum(changed), right) << at;
  }
  std::rotate(data.begin(), data.begin() + 256 * KiB, data.end() - 1);
  EXPECT_NE(checksum(data), right);
}

TEST_F(StreamExample, TenGibibytesTakeConstantMemory) {
  if (under_sanitizer) GTEST_SKIP() << "a sanitizer's own memory would be measured";
  const TempFolder in_memory{"/dev/shm"};  // where reading a hole fills no page cache
  in = in_memory / "in";
  write_file(in, "");
  std::filesystem::resize_file(in, 10 * GiB);
  const Finished run = run_program({STREAM, in, "/dev/null"});
  EXPECT_EQ(run.status, 0) << run.err;
  EXPECT_TRUE(mentions(run.out, " 10737418240 bytes"));
  rusage usage{};
  ::getrusage(RUSAGE_CHILDREN, &usage);
  EXPECT_LT(usage.ru_maxrss * KiB, 32 * MiB);
}

TEST_F(StreamExample, WorksForAnOrdinaryUserWithEightMebibytesOfMemlock) {
  // That user may be unable to reach the build folder.
  const std::string program = folder / "stream";
  std::filesystem::copy_file(STREAM, program);
  std::filesystem::copy_file(LIBRARY, folder / std::filesystem::path{LIBRARY}.filename().string());
  make_input(40 * MiB + 7);
  std::filesystem::permissions(in, std::filesystem::perms::all);
  expect_copied(run_program({program, in, out}, [&] {
    ::setenv("LD_LIBRARY_PATH", folder.path().c_str(), 1);
    limit_memlock(8 * MiB);
  }));
}

TEST_F(StreamExample, UsesMlockAndSaysSoWhereIoUringIsDenied) {
  make_input(9 * MiB + 3);
  const Finished run =
      run_program({STREAM, in, out}, [] { deny_syscalls({SYS_io_uring_setup}, EPERM); });
  expect_copied(run);
  EXPECT_TRUE(mentions(run.err, "using the mlock registrar"));
}

TEST_F(StreamExample, BadPathsLoseNothing) {
  write_file(out, "precious");
  expect_one_line(run_program({STREAM, in, out}), "No such file");
  expect_one_line(run_program({STREAM, folder.path(), out}), "is a folder");
  expect_one_line(run_program({STREAM, out, out}), "same file");
  EXPECT_EQ(contents_of(out), "precious");
}

TEST_F(StreamExample, AFullDiskIsOneLine) {
  for (const std::size_t size : {std::size_t{1}, 20 * MiB}) {
    make_input(size);
    expect_one_line(run_program({STREAM, in, "/dev/full"}), "No space left");
  }
}

TEST_F(StreamExample, ADeadReceiverIsOneLine) {
  expect_one_line(run_and_kill(true), "receiver died");
}

TEST_F(StreamExample, ADeadSenderIsOneLine) { expect_one_line(run_and_kill(false), "sender died"); }

}  // namespace
}  // namespace pinyard::test
