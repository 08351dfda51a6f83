// Benchmarks that start an MPI job of two ranks, and take its own figure as their time.
#pragma once

#include <benchmark/benchmark.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <sstream>
#include <string>

namespace bench {

inline constexpr const char* open_mpi_on_this_machine =
    " -n 2 --allow-run-as-root --oversubscribe --mca pml ob1";

inline void keep_jobs_on_this_machine() {
  ::setenv("OMPI_MCA_plm", "isolated", 1);
  ::setenv("OMPI_MCA_oob_tcp_if_include", "lo", 1);
  ::setenv("PMIX_MCA_ptl_tcp_if_include", "lo", 1);
  ::setenv("HWLOC_PLUGINS_PATH", "/nonexistent", 1);  // one of them looks for X displays
  ::setenv("COMMAND", COMMAND, 1);                    // so that the shell takes any path as it is
}

// Runs a shell command in a new folder, and answers a file that it wrote there; nothing if it
// fails.
inline std::string file_after(const std::string& command, const char* name) {
  std::string folder = "/tmp/pinyard-job-XXXXXX";
  if (::mkdtemp(folder.data()) == nullptr) return {};
  std::ostringstream text;
  if (std::system(("cd " + folder + " && " + command).c_str()) == 0) {
    text << std::ifstream{folder + "/" + name}.rdbuf();
  }
  std::filesystem::remove_all(folder);
  return text.str();
}

// NetPIPE's own time for one way, in seconds, or 0 after a failure. `job` ends with its program.
inline double netpipe_seconds(const std::string& job, std::int64_t bytes, std::int64_t repeats) {
  const std::string size = std::to_string(bytes);
  const std::string options = " -p 0 -l " + size + " -u " + size + " -n " + std::to_string(repeats);
  double measured_bytes = 0, megabits = 0;
  std::istringstream{file_after(job + options + " -o out", "out")} >> measured_bytes >> megabits;
  return megabits > 0 ? measured_bytes * 8 / (megabits * 1024 * 1024) : 0;
}

// `seconds` answers 0 after a failure.
inline void add_job(const std::string& name, std::function<double(benchmark::State&)> seconds) {
  const auto run = [seconds = std::move(seconds)](benchmark::State& state) {
    for (auto _ : state) {
      const double taken = seconds(state);
      if (taken == 0) return state.SkipWithError("the job gave no figure");
      state.SetIterationTime(taken);
    }
  };
  benchmark::RegisterBenchmark(name.c_str(), run)->Iterations(1)->UseManualTime();
}

inline void add_netpipe(const std::string& name, const std::string& job, std::int64_t bytes,
                        std::int64_t repeats) {
  add_job(name + "/" + std::to_string(bytes), [=](benchmark::State& state) {
    const double seconds = netpipe_seconds(job, bytes, repeats);
    if (seconds != 0) state.counters["MB/s"] = static_cast<double>(bytes) / seconds / 1e6;
    return seconds;
  });
}

}  // namespace bench
