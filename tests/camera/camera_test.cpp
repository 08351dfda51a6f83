// Runs examples/camera as a user does, and judges it by what its programs print.

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <optional>
#include <set>
#include <sstream>

#include <pinyard/pool.hpp>

#include "support/child.hpp"
#include "support/files.hpp"
#include "support/results.hpp"

namespace pinyard::test {
namespace {

// A program that appends to one log through all its lives.
class Program {
 public:
  Program(std::string log, const char* file, std::string pool, const char* channel = nullptr)
      : log_{std::move(log)}, file_{file}, pool_{std::move(pool)}, channel_{channel} {
    write_file(log_, "");
  }

  void start() {
    child_.emplace([this](Link&) {
      ::dup2(must(os::open_file(log_, O_WRONLY | O_APPEND)).get(), STDOUT_FILENO);
      ::execl(file_, file_, pool_.c_str(), channel_, nullptr);
    });
  }

  void kill() {
    ::kill(child_->pid(), SIGKILL);
    EXPECT_EQ(child_->wait(), SIGKILL) << file_ << " had ended by itself";
  }

  std::string output() const { return contents_of(log_); }

  bool prints_more(int lines) const {
    const auto wanted = std::ranges::count(output(), '\n') + lines;
    return eventually([&] { return std::ranges::count(output(), '\n') >= wanted; });
  }

 private:
  std::string log_;
  const char* file_;
  std::string pool_;
  const char* channel_;
  std::optional<Child> child_;
};

unsigned checksum_of_frame(std::int64_t time, std::int64_t pixels) {
  unsigned checksum = 0;
  for (std::int64_t at = 0; at < pixels; ++at) {
    checksum = checksum * 31 + static_cast<unsigned>((time + at) % 251);
  }
  return checksum;
}

class CameraExample : public testing::Test {
 protected:
  // Each must be whole, and come once.
  std::set<std::int64_t> processed_frames() const {
    std::set<std::int64_t> frames;
    std::istringstream lines{left.output() + right.output()};
    std::int64_t time = 0;
    std::int64_t width = 0;
    std::int64_t height = 0;
    char by = 0;
    for (unsigned checksum = 0; lines >> time >> width >> by >> height >> checksum;) {
      EXPECT_EQ(checksum, checksum_of_frame(time, width * height)) << time;
      EXPECT_TRUE(frames.insert(time).second) << time << " was processed twice";
    }
    return frames;
  }

  int frames_lost() const {
    const std::set<std::int64_t> processed = processed_frames();
    std::istringstream lines{camera.output()};
    int lost = 0;
    std::string fate;
    for (std::int64_t time = 0; lines >> time >> fate;) {
      lost += fate == "sent" && !processed.contains(time) ? 1 : 0;
    }
    return lost;
  }

  // Once the camera is dead, the workers free every frame that they have or that waits for them.
  void end_and_expect_no_leak() {
    camera.kill();
    Pool pool = must(Pool::open(path));
    ASSERT_OK(pool.reclaim());
    EXPECT_TRUE(eventually([&] { return pool.stats().used == 0; }));
    left.kill();
    right.kill();
    EXPECT_OK(pool.check());
    EXPECT_OK(pool.allocate(pool.stats().capacity));
  }

  TempFolder folder;
  std::string path = folder / "frames";
  Program camera{folder / "camera.log", CAMERA, path};
  Program left{folder / "left.log", WORKER, path, "left"};
  Program right{folder / "right.log", WORKER, path, "right"};
};

TEST_F(CameraExample, GoesOnWhenAnyOfItsProcessesIsKilledAndRestarted) {
  constexpr int rounds = 3;
  const std::array all{&camera, &left, &right};
  const auto all_work = [&] {
    return std::ranges::all_of(all, [](Program* program) { return program->prints_more(2); });
  };
  for (Program* program : all) program->start();  // they race to make the pool
  ASSERT_TRUE(all_work());
  for (int round = 0; round < rounds; ++round) {
    for (Program* victim : all) {
      victim->kill();
      ASSERT_TRUE(victim == &camera || (victim == &left ? right : left).prints_more(2));
      victim->start();
      ASSERT_TRUE(all_work());
    }
  }
  end_and_expect_no_leak();
  EXPECT_LE(frames_lost(), 2 * rounds);  // one for each death of a worker
}

TEST_F(CameraExample, KeepsWhatFitsForLateWorkersAndDropsTheRest) {
  ASSERT_OK(Pool::create({.size = 512 << 10, .path = path}));
  camera.start();
  ASSERT_TRUE(eventually([&] { return camera.output().find("dropped") != std::string::npos; }));
  left.start();
  right.start();
  ASSERT_TRUE(left.prints_more(2) && right.prints_more(2));
  end_and_expect_no_leak();
  EXPECT_EQ(frames_lost(), 0);
}

}  // namespace
}  // namespace pinyard::test
