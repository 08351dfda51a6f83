// Unmodified MPI programs under `pinyard mpirun`. Each checks its own data, and the counters show
// that the plug-ins served it.
#include "job.hpp"
#include "base/sanitizers.hpp"

namespace pinyard::test {
namespace {

constexpr std::string_view rcache_line = "pinyard rcache";
constexpr std::string_view mpool_line = "pinyard mpool";

class Job : public testing::Test {
  void SetUp() override {
    if (under_sanitizer) GTEST_SKIP() << "Open MPI patches the calls that a sanitizer intercepts";
  }
};

TEST_F(Job, NetpipePassesItsIntegrityCheck) {
  const Finished job =
      run_pair(Transport::loopback, {"NPopenmpi", "-i", "-n", "4", "-u", "2097152"});
  ASSERT_TRUE(ended_well(job));
  EXPECT_GE(occurrences(job.err, "Integrity check passed"), 30U) << job.err;
  EXPECT_EQ(occurrences(job.err, "failed"), 0U) << job.err;
  EXPECT_GT(counted(job, rcache_line, "hits"), counted(job, rcache_line, "misses")) << job.err;
}

TEST_F(Job, BuffersAreFreedAndReallocatedBetweenTransfers) {
  const Finished job = run_pair(Transport::loopback, {built("mpi_client"), "reuse"});
  ASSERT_TRUE(ended_well(job));
  // In each of two ranks, ten mappings are each used twice in both directions, and then unmapped.
  EXPECT_GE(counted(job, rcache_line, "invalidations"), 20U) << job.err;
  EXPECT_GE(counted(job, rcache_line, "hits"), 40U) << job.err;
}

TEST_F(Job, SeveralThreadsTransferAtOnce) {
  const Finished job = run_pair(Transport::loopback, {built("mpi_client"), "threads"});
  ASSERT_TRUE(ended_well(job));
  EXPECT_GE(counted(job, rcache_line, "invalidations"), 60U) << job.err;
  EXPECT_GE(counted(job, rcache_line, "hits"), 60U) << job.err;
}

// Open MPI 5 can hand a component path on to PMIx, which complains of each file in it.
TEST_F(Job, NothingButTheCountersIsPrinted) {
  const Finished job = run_pair(Transport::shared_memory, {built("mpi_client"), "reuse"});
  ASSERT_TRUE(ended_well(job));
  EXPECT_EQ(occurrences(job.err, "\n"), occurrences(job.err, "] pinyard ")) << job.err;
}

TEST_F(Job, WindowsOverLoopback) {
  const Finished job = run_pair(Transport::loopback, {built("mpi_client"), "windows"});
  ASSERT_TRUE(ended_well(job));
  EXPECT_GE(counted(job, rcache_line, "hits"), 20U) << job.err;
  EXPECT_EQ(counted(job, mpool_line, "allocations"), 4U) << job.err;
}

TEST_F(Job, WindowsOverSharedMemory) {
  const Finished job = run_pair(Transport::shared_memory, {built("mpi_client"), "windows"});
  ASSERT_TRUE(ended_well(job));
  EXPECT_EQ(counted(job, mpool_line, "allocations"), 4U) << job.err;
}

TEST_F(Job, AllocMemGrowsByItsHintsAndStaysRegistered) {
  const Finished job = run_pair(Transport::loopback, {built("mpi_client"), "alloc_mem"});
  ASSERT_TRUE(ended_well(job));
  constexpr std::string_view hinted = "pinyard mpool \"shared,size=1M\"";
  EXPECT_EQ(counted(job, hinted, "allocations"), 20U) << job.err;
  EXPECT_GT(counted(job, hinted, "pools"), 2U) << job.err;
  EXPECT_EQ(counted(job, mpool_line, "frees"), 40U) << job.err;
  // The block that is freed and allocated again is registered in the first round alone.
  EXPECT_GE(counted(job, rcache_line, "hits"), 36U) << job.err;
  EXPECT_EQ(counted(job, rcache_line, "unwatched"), 0U) << job.err;
}

}  // namespace
}  // namespace pinyard::test
