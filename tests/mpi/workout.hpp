// Runs mpi_workout in several ways, each of which must print what stock Open MPI does.
#pragma once

#include "job.hpp"

namespace pinyard::test {

inline constexpr bool has_smsc = OPENMPI_RELEASE[0] >= '5';
inline constexpr std::string_view smsc_line = "pinyard smsc";

inline std::uint64_t single_copies(const Finished& job) {
  std::uint64_t bytes = 0;
  for (const char* way : {"mapped", "xpmem", "cma", "relay"}) bytes += counted(job, smsc_line, way);
  return bytes;
}

struct Workout {
  // Open MPI 4.1 has no single copy but CMA, and its osc/rdma fails where that is denied.
  static Words without_cma() {
    return has_smsc
               ? Words{}
               : Words{"--mca", "btl_vader_single_copy_mechanism", "none", "--mca", "osc", "pt2pt"};
  }

  // `launcher` ends with mpirun, and `options` with whatever starts the program.
  Finished run(Words launcher, const Words& options = {}) const {
    launcher.insert(launcher.end(), {"-n", std::to_string(ranks)});
    launcher.insert(launcher.end(), options.begin(), options.end());
    launcher.insert(launcher.end(), {built("mpi_workout"), std::to_string(words)});
    return run_job(Transport::shared_memory, launcher);
  }

  void run_stock() {
    const Finished stock = run({"mpirun"});
    ASSERT_TRUE(ended_well(stock));
    ASSERT_EQ(occurrences(stock.out, "\n"), 12U) << stock.out;
    expected = stock.out;
  }

  Finished expect_same(const Words& launcher, const Words& options) const {
    Finished job = run(launcher, options);
    EXPECT_TRUE(ended_well(job));
    EXPECT_EQ(job.out, expected);
    return job;
  }

  Finished expect_same_with_plugins(Words options = {}) const {
    options.insert(options.begin(), {"--mca", "mpool_pinyard_hints", "shared"});
    Finished job = expect_same({built("pinyard"), "mpirun"}, options);
    EXPECT_GT(counted(job, "pinyard mpool", "allocations"), 10U * ranks) << job.err;
    return job;
  }

  unsigned ranks = 0;
  unsigned words = 0;
  std::string expected = {};
};

}  // namespace pinyard::test
