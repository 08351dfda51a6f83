// More ranks than cores, derived datatypes and one-sided calls: the same bytes as stock.
#include "workout.hpp"

#include <sched.h>
#include <sys/syscall.h>

#include "base/sanitizers.hpp"
#include "support/restrictions.hpp"

namespace pinyard::test {
namespace {

class SameAsStock : public testing::Test {
 protected:
  void SetUp() override {
    if (under_sanitizer) GTEST_SKIP() << "Open MPI patches the calls that a sanitizer intercepts";
    cpu_set_t cpus;
    ASSERT_EQ(::sched_getaffinity(0, sizeof cpus, &cpus), 0);
    for (int cpu = CPU_SETSIZE - 1; CPU_COUNT(&cpus) > 2; --cpu) CPU_CLR(cpu, &cpus);
    ASSERT_EQ(::sched_setaffinity(0, sizeof cpus, &cpus), 0);
    workout_.run_stock();
  }

  static void deny_cma() { deny_syscalls({SYS_process_vm_readv, SYS_process_vm_writev}, EPERM); }

  Workout workout_{.ranks = 4, .words = 100'000};
};

TEST_F(SameAsStock, WithThePlugins) {
  const Finished job = workout_.expect_same_with_plugins();
  EXPECT_EQ(counted(job, smsc_line, "mapped") > 0, has_smsc) << job.err;
  EXPECT_EQ(counted(job, smsc_line, "cma") > 0, has_smsc) << job.err;
  EXPECT_EQ(counted(job, smsc_line, "relay"), 0U) << job.err;
}

TEST_F(SameAsStock, WithThePluginsUnderSeccomp) {
  EXPECT_TRUE(in_child([&] {
    deny_cma();
    const Finished job = workout_.expect_same_with_plugins(Workout::without_cma());
    EXPECT_EQ(single_copies(job), 0U) << job.err;
  }));
}

class SameAsStockWithSmsc : public SameAsStock {
  void SetUp() override {
    if (!has_smsc) GTEST_SKIP() << "Open MPI 4.1 has no smsc framework";
    SameAsStock::SetUp();
  }
};

TEST_F(SameAsStockWithSmsc, WithTheRelayUnderSeccomp) {
  EXPECT_TRUE(in_child([&] {
    deny_cma();
    const Finished job = workout_.expect_same_with_plugins({"--mca", "smsc_pinyard_relay", "1"});
    EXPECT_GT(counted(job, smsc_line, "mapped"), 0U) << job.err;
    EXPECT_EQ(counted(job, smsc_line, "cma"), 0U) << job.err;
    EXPECT_GT(counted(job, smsc_line, "relay"), 0U) << job.err;
  }));
}

}  // namespace
}  // namespace pinyard::test
