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
  Program(std::string log, const char* file, std::string pool, const char* channel = nullptr,
          const char* milliseconds = nullptr)
      : log_{std::move(log)},
        file_{file},
        pool_{std::move(pool)},
        channel_{channel},
        milliseconds_{milliseconds} {
    write_file(log_, "");
  }

  void start() {
    child_.emplace([this](Link&) {
      ::dup2(must(os::open_file(log_, O_WRONLY | O_APPEND)).get(), STDOUT_FILENO);
      ::execl(file_, file_, pool_.c_str(), channel_, milliseconds_, nullptr);
    });
  }

  void kill() {
    ::kill(child_->pid(), SIGKILL);
    EXPECT_EQ(child_->wait(), SIGKILL) << file_ << " had ended by itself";
  }

  void signal(int number) { ::kill(child_->pid(), number); }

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
  const char* milliseconds_;
  std::optional<Child> child_;
};

unsigned checksum_of_frame(std::int64_t time, std::int64_t pixels) {
  unsigned checksum = 0;
  for (std::int64_t at = 0; at < pixels; ++at) {
    checksum = checksum * 31 + static_cast<unsigned>((time + at) % 251);
  }
  return checksum;
}

// Each must be whole, and come once.
std::set<std::int64_t> frames_in(const std::string& output) {
  std::set<std::int64_t> frames;
  std::istringstream lines{output};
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

class CameraExample : public testing::Test {
 protected:
  bool all_work() const {
    return std::ranges::all_of(all, [](Program* program) { return program->prints_more(2); });
  }

  // Frames that the camera sent, and that were neither processed nor dropped from the channel.
  std::int64_t frames_lost(const char* channel, const std::string& output) const {
    const std::set<std::int64_t> processed = frames_in(output);
    std::istringstream lines{camera.output()};
    std::int64_t lost = 0;
    std::string fate;
    for (std::int64_t time = 0; lines >> time >> fate;) {
      lost += fate == "sent" && !processed.contains(time) ? 1 : 0;
    }
    return lost - static_cast<std::int64_t>(dropped_from(channel));
  }

  std::uint64_t dropped_from(const char* channel) const {
    return must(must(Pool::open(path)).sender(channel)).dropped();
  }

  // Once the camera is dead, the workers free every frame that they have or that waits for them.
  void end_and_expect_no_leak() {
    camera.kill();
    Pool pool = must(Pool::open(path));
    ASSERT_OK(pool.reclaim());
    EXPECT_TRUE(eventually([&] { return pool.stats().used == 0; }));
    for (Program* worker : {&display, &record, &detect}) worker->kill();
    EXPECT_OK(pool.check());
    EXPECT_OK(pool.allocate(pool.stats().capacity));
  }

  void expect_lost_at_most(int frames) const {
    EXPECT_LE(frames_lost("display", display.output()), frames);
    EXPECT_LE(frames_lost("record", record.output()), frames);
    EXPECT_LE(frames_lost("detect", detect.output() + helper.output()), frames);
  }

  TempFolder folder;
  std::string path = folder / "frames";
  Program camera{folder / "camera.log", CAMERA, path};
  Program display{folder / "display.log", WORKER, path, "display"};
  Program record{folder / "record.log", WORKER, path, "record"};
  Program detect{folder / "detect.log", WORKER, path, "detect", "50"};
  Program helper{folder / "helper.log", WORKER, path, "detect", "50"};
  std::array<Program*, 4> all{&camera, &display, &record, &detect};
};

TEST_F(CameraExample, ASlowOrStalledConsumerHoldsUpNobody) {
  for (Program* program : all) program->start();  // they race to make the pool
  ASSERT_TRUE(all_work());
  detect.signal(SIGSTOP);
  ASSERT_TRUE(record.prints_more(200) && display.prints_more(2));  // more than the pool holds
  EXPECT_GE(dropped_from("detect"), 150U);
  detect.signal(SIGCONT);
  helper.start();
  ASSERT_TRUE(all_work() && helper.prints_more(2));
  helper.kill();
  end_and_expect_no_leak();
  EXPECT_EQ(camera.output().find("skipped"), std::string::npos);
  expect_lost_at_most(2);  // one with the helper, and one that the camera was dropping as it died
}

TEST_F(CameraExample, GoesOnWhenAnyOfItsProcessesIsKilledAndRestarted) {
  constexpr int rounds = 2;
  for (Program* program : all) program->start();
  ASSERT_TRUE(all_work());
  for (int round = 0; round < rounds; ++round) {
    for (Program* victim : all) {
      victim->kill();
      ASSERT_TRUE(victim == &camera || (victim == &record ? display : record).prints_more(2));
      victim->start();
      ASSERT_TRUE(all_work());
    }
  }
  end_and_expect_no_leak();
  expect_lost_at_most(2 * rounds + 1);  // one for each death of the consumer or of the camera
}

TEST_F(CameraExample, SkipsFramesOnlyWhileOthersFillThePool) {
  Pool pool = must(Pool::create({.size = 512 << 10, .path = path}));
  Block all_of_it = must(pool.allocate(pool.stats().capacity));
  camera.start();
  ASSERT_TRUE(eventually([&] { return camera.output().find("skipped") != std::string::npos; }));
  all_of_it = {};
  ASSERT_TRUE(camera.prints_more(2));
  const std::size_t since = camera.output().size();
  ASSERT_TRUE(camera.prints_more(30));  // more than the pool holds, so the oldest make room
  EXPECT_EQ(camera.output().find("skipped", since), std::string::npos);
  for (Program* worker : {&display, &record, &detect}) worker->start();
  ASSERT_TRUE(all_work());
  end_and_expect_no_leak();
  expect_lost_at_most(1);
}

TEST_F(CameraExample, AWorkerRefusesBadArguments) {
  EXPECT_NE(run_program({WORKER, path, "left"}).err.find("display|record|detect"),
            std::string::npos);
  EXPECT_NE(run_program({WORKER, path, "detect", "5s"}).err.find("milliseconds"),
            std::string::npos);
}

}  // namespace
}  // namespace pinyard::test
