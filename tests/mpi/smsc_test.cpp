// mca_smsc_pinyard.so, in jobs of Open MPI 5.
#include "base/arithmetic.hpp"
#include "base/sanitizers.hpp"
#include "workout.hpp"

namespace pinyard::test {
namespace {

class Smsc : public testing::Test {
  void SetUp() override {
    if (!has_smsc) GTEST_SKIP() << "Open MPI 4.1 has no smsc framework";
    if (under_sanitizer) GTEST_SKIP() << "Open MPI patches the calls that a sanitizer intercepts";
  }
};

// In each of two ranks, ten messages of 256 KiB come from shared pools, and ten from a private one.
TEST_F(Smsc, EachBufferTakesItsBestMechanismWhilePoolsAreAdded) {
  const Finished job = run_pair(Transport::shared_memory, {built("mpi_client"), "alloc_mem"});
  ASSERT_TRUE(ended_well(job));
  EXPECT_EQ(counted(job, smsc_line, "mapped"), 5 * MiB) << job.err;
  EXPECT_EQ(counted(job, smsc_line, "cma"), 5 * MiB) << job.err;
}

TEST_F(Smsc, ThreadsConnectAndCopyAtOnce) {
  const Finished job = run_pair(Transport::shared_memory,
                                {"--mca", "smsc_pinyard_relay", "1", "-x",
                                 "PINYARD_SHARE_MECHANISMS=relay", built("mpi_client"), "threads"});
  ASSERT_TRUE(ended_well(job));
  EXPECT_EQ(counted(job, smsc_line, "relay"), 30 * MiB) << job.err;
}

TEST_F(Smsc, LeavesTheCopiesToOpenMpiIfItCannotStart) {
  const Finished job = run_pair(Transport::shared_memory,
                                {"--mca", "smsc_pinyard_relay", "1", "-x",
                                 "PINYARD_SHARE_MECHANISMS=nothing", built("mpi_client"), "reuse"});
  ASSERT_TRUE(ended_well(job));
  EXPECT_EQ(occurrences(job.err, "single copies left to Open MPI"), 2U) << job.err;
  EXPECT_EQ(occurrences(job.err, smsc_line), 0U) << job.err;
}

TEST_F(Smsc, StandsAsideWhereOpenMpiIsToldToUseNoCma) {
  const Finished job = run_pair(Transport::shared_memory,
                                {"--mca", "smsc", "^cma", built("mpi_client"), "alloc_mem"});
  ASSERT_TRUE(ended_well(job));
  EXPECT_EQ(occurrences(job.err, smsc_line), 0U) << job.err;
}

// Such an endpoint has no way to copy the ordinary buffers.
TEST_F(Smsc, OpenMpisCmaCopiesWhatPinyardCannot) {
  const Finished job = run_pair(Transport::shared_memory, {"--mca", "smsc_pinyard_relay", "1", "-x",
                                                           "PINYARD_SHARE_MECHANISMS=mapped",
                                                           built("mpi_client"), "alloc_mem"});
  ASSERT_TRUE(ended_well(job));
  EXPECT_EQ(counted(job, smsc_line, "mapped"), 5 * MiB) << job.err;
  EXPECT_EQ(occurrences(job.err, "failed"), 0U) << job.err;
}

TEST_F(Smsc, ARankWithoutItStillGetsItsMessages) {
  const char* script = R"([ $OMPI_COMM_WORLD_RANK = 0 ] || export OMPI_MCA_smsc=^pinyard; "$@")";
  const Finished job =
      run_pair(Transport::shared_memory, {"sh", "-c", script, "sh", built("mpi_client"), "reuse"});
  ASSERT_TRUE(ended_well(job));
  EXPECT_EQ(occurrences(job.err, smsc_line), 1U) << job.err;
}

}  // namespace
}  // namespace pinyard::test
