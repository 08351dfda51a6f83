#include <sched.h>
#include <sys/resource.h>

#include <thread>

#include "base/format.hpp"
#include "base/sanitizers.hpp"
#include "host/workload.hpp"

namespace pinyard::test {
namespace {

using Cores = std::vector<int>;

Cores cores_of(pid_t thread) {
  cpu_set_t set{};
  ::sched_getaffinity(thread, sizeof set, &set);
  Cores cores;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &set)) cores.push_back(core);
  }
  return cores;
}

void run_on(const Cores& cores) {
  cpu_set_t set{};
  for (const int core : cores) CPU_SET(core, &set);
  ASSERT_EQ(::sched_setaffinity(0, sizeof set, &set), 0);
}

void expect_library_threads_on(const Cores& cores) {
  int found = 0;
  for (const std::string& id : must(os::list_folder("/proc/self/task"))) {
    const auto name = os::read_file("/proc/self/task/" + id + "/comm", 64).value_or("");
    if (!name.starts_with("pinyard-")) continue;
    SCOPED_TRACE(name);
    const pid_t thread = std::stoi(id);
    EXPECT_EQ(cores_of(thread), cores);
    EXPECT_EQ(::sched_getscheduler(thread), SCHED_OTHER);
    EXPECT_EQ(::getpriority(PRIO_PROCESS, thread), ::getpriority(PRIO_PROCESS, ::getpid()));
    ++found;
  }
  EXPECT_GE(found, 3);
}

class LibraryThreads : public testing::Test {
 protected:
  void SetUp() override {
    if (all.size() < 2) GTEST_SKIP() << "this process has only one core";
  }
  void TearDown() override { run_on(all); }

  const Cores all = cores_of(0);
  const TempFolder folder;
};

TEST_F(LibraryThreads, TakeNothingFromAPinnedRealTimeCaller) {
  EXPECT_TRUE(in_child([&] {
    std::jthread{[&] {
      run_on({all.back()});
      // Without the right to be real-time, neither could our threads undo a higher nice value.
      const sched_param lowest{1};
      const sched_param none{};
      if (::sched_setscheduler(0, SCHED_FIFO, &lowest) == 0) {
        ::setpriority(PRIO_PROCESS, 0, 19);
      } else {
        ASSERT_EQ(::sched_setscheduler(0, SCHED_BATCH, &none), 0);
      }
      const Workload workload{folder / "pool"};
      expect_library_threads_on(all);
    }};
  }));
}

TEST_F(LibraryThreads, KeepTheProcesssCoresAfterTheMainThreadPinsItself) {
  run_on({all.front()});
  const Workload workload{folder / "pool"};
  expect_library_threads_on(all);
}

TEST_F(LibraryThreads, StayInsideALaunchersBinding) {
  const auto bind = [&] { run_on({all.back()}); };
  const Finished started = run_program({"/proc/self/exe", "--gtest_filter=BoundProcess.*"}, bind);
  EXPECT_EQ(started.status, 0) << started.out;

  if (under_tsan) GTEST_SKIP() << "TSan starts a thread in a forked child, before it is bound";
  EXPECT_TRUE(in_child([&] {
    bind();
    const Workload workload{folder / "pool"};
    expect_library_threads_on({all.back()});
  }));
}

TEST(BoundProcess, HasTheLibrarysThreadsOnItsCores) {
  const TempFolder folder;
  const Workload workload{folder / "pool"};
  expect_library_threads_on(cores_of(0));
}

TEST_F(LibraryThreads, RunWhereTheSettingSays) {
  for (const auto& [setting, cores] :
       {std::pair{concat(all.back(), " - ", all.back(), ", 8191"), Cores{all.back()}},
        std::pair{concat(8191), all}}) {
    EXPECT_TRUE(in_child([&, list = setting, expected = cores] {
      ASSERT_OK(configure("threads.cores=" + list));
      const Workload workload{folder / list};
      expect_library_threads_on(expected);
    }));
  }
  for (const char* list : {"3-1", "-1", "0-", "first", "8192", "1-2-3"}) {
    EXPECT_FAILS(configure(concat("threads.cores=", list)), Errc::invalid, "a list of cores");
  }
}

}  // namespace
}  // namespace pinyard::test
