// The same bytes as stock under Yama. It runs as root in the guest.
#include <linux/capability.h>
#include <sys/prctl.h>

#include "support/files.hpp"
#include "workout.hpp"

namespace pinyard::test {
namespace {

TEST(SameAsStock, UnderYama) {
  Workout workout{.ranks = 3, .words = 40'000};
  ASSERT_NO_FATAL_FAILURE(workout.run_stock());

  // Scope 2 leaves ptrace, and so CMA, to those who have this capability.
  write_file("/proc/sys/kernel/yama/ptrace_scope", "2");
  ASSERT_EQ(::prctl(PR_CAPBSET_DROP, CAP_SYS_PTRACE), 0);
  const Finished job = workout.expect_same_with_plugins(Workout::without_cma());
  EXPECT_EQ(single_copies(job), 0U) << job.err;
}

}  // namespace
}  // namespace pinyard::test
