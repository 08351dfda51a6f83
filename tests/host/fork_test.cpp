#include <atomic>
#include <thread>

#include "base/sanitizers.hpp"
#include "host/workload.hpp"
#include "os/library.hpp"

namespace pinyard::test {
namespace {

TEST(Fork, WaitsForALibraryThatIsBeingLoaded) {
  static char variable[] = "SLOW_CONSTRUCTOR_STAGE=0";
  ::putenv(variable);
  const std::atomic_ref stage{variable[sizeof variable - 2]};
  const std::jthread loader{[](const std::stop_token& stop) {
    EXPECT_OK(os::Library::open(SLOW_CONSTRUCTOR));
    eventually([&] { return stop.stop_requested(); });  // in the child, TSan would call it leaked
  }};
  ASSERT_TRUE(eventually([&] { return stage != '0'; }));
  EXPECT_TRUE(in_child([&] { EXPECT_EQ(stage, '2'); }));
}

TEST(Fork, FromInsideAnExclusionDoesNotWaitForItself) {
  const os::ForkExclusion exclusion;
  EXPECT_TRUE(in_child([] { EXPECT_TRUE(in_child([] { const os::ForkExclusion again; })); }));
}

// A child that is forked while another thread initialises one would wait for it without end.
TEST(Fork, FindsNoGuardedStaticInTheLibrary) {
  const Finished symbols = run_program({NM, "--dynamic", "--undefined-only", SHARED_LIBRARY});
  ASSERT_NE(symbols.out.find("pthread_once"), std::string::npos) << symbols.err;
  EXPECT_EQ(symbols.out.find("__cxa_guard_acquire"), std::string::npos)
      << "use immortal<T>(), os::PerProcess or constinit in place of a function-local static";
}

TEST(Fork, DuringAnotherThreadsFirstCallsLeavesAChildThatWorksAndExits) {
  if (under_sanitizer) GTEST_SKIP() << "a sanitizer's own locks stay held in the child";
  for (int trial = 0; trial < 8; ++trial) {
    const TempFolder folder;
    EXPECT_TRUE(in_child([&] {
      const std::jthread first{[&] { const Workload workload{folder / "parent"}; }};
      std::vector<Child> children;
      for (int i = 0; i < 4; ++i) {
        children.emplace_back([&](Link&) {
          ::alarm(60);
          const Workload workload{folder / std::to_string(i)};
          std::exit(0);
        });
        ::usleep(100 * trial);
      }
      for (Child& child : children) EXPECT_TRUE(child.succeeds());
    }));
  }
}

}  // namespace
}  // namespace pinyard::test
