// examples/halo on one machine.
#include <filesystem>

#include "base/sanitizers.hpp"
#include "job.hpp"

namespace pinyard::test {
namespace {

class Halo : public testing::Test {
  void SetUp() override {
    if (under_tsan) GTEST_SKIP() << "ThreadSanitizer cannot follow the threads of an MPI library";
  }
};

Finished run_halo(int ranks, const char* rows = "50") {
  return run_job(Transport::shared_memory,
                 {"mpirun", "-n", std::to_string(ranks), built("pinyard-halo"), rows, "300", "41"});
}

std::string checksum_of(const Finished& job) {
  EXPECT_TRUE(ended_well(job));
  return job.out.substr(job.out.find("the results are equal; checksum"), 48);
}

TEST_F(Halo, TheResultIsTheSameForAnyNumberOfRanks) {
  const std::string alone = checksum_of(run_halo(1));
  for (const int ranks : {2, 4}) {
    const Finished job = run_halo(ranks);
    EXPECT_EQ(checksum_of(job), alone);
    EXPECT_EQ(occurrences(job.out, "above by mapped, below by mapped"), ranks) << job.out;
  }
}

TEST_F(Halo, RunsUnderMpich) {
  if (!std::filesystem::exists(built("pinyard-halo-mpich"))) GTEST_SKIP() << "no MPICH here";
  if (under_sanitizer) GTEST_SKIP() << "UCX patches the calls that a sanitizer intercepts";
  const Finished job =
      run_job(Transport::shared_memory,
              {"mpirun.mpich", "-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo", "-n",
               "2", built("pinyard-halo-mpich"), "50", "300", "41"});
  EXPECT_EQ(checksum_of(job), checksum_of(run_halo(1)));
}

TEST_F(Halo, RefusesTooFewRows) {
  const Finished job = run_halo(2, "1");
  EXPECT_EQ(job.status, 2);
  EXPECT_EQ(occurrences(job.err, "every rank needs a row"), 1U) << job.err;
}

}  // namespace
}  // namespace pinyard::test
