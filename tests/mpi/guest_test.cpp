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
  EXPECT_EQ(counted(job, smsc_line, "cma"), 0U) << job.err;

  // Open MPI 5's own component never calls CMA here, so there it takes the smsc plug-in.
  const Finished with_heap = workout.expect_same_with_heap(
      has_smsc ? Words{built("pinyard"), "mpirun"} : Words{"mpirun"}, true);
  EXPECT_GT(bytes_by_heap(with_heap, "mapped"), 0U) << with_heap.err;
  EXPECT_EQ(bytes_by_heap(with_heap, "kernel"), 0U) << with_heap.err;
}

}  // namespace
}  // namespace pinyard::test
