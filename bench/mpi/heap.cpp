// Unmodified MPI programs on two ranks of this machine: under `pinyard run`, as they are, and as
// they are with CMA turned off. `openmpi` is whichever release this system has.
//
//   bench_mpi_heap openmpi|mpich heap|stock|no-cma [BENCHMARK OPTIONS]

#include <chrono>
#include <cstdio>

#include "job.hpp"

namespace {

// What hpcc reads: the first word of each line from the third on. The matrix has order 1,500.
constexpr const char* hpcc_input =
    "title title out 8 1 1500 1 80 0 1 1 2 16.0 1 2 1 4 1 2 1 1 1 1 1 1 2 64 0 0 1 8 - 0 1 0 1";

std::string launcher_of(bool open_mpi, const std::string& way) {
  const bool cma = way != "no-cma";
  std::string command;
  if (open_mpi) {
    // The first is Open MPI 4.1's name for it, and the second 5's.
    if (!cma) command = "OMPI_MCA_btl_vader_single_copy_mechanism=none OMPI_MCA_smsc=^cma ";
    command += std::string{"mpirun.openmpi"} + bench::open_mpi_on_this_machine +
               " --bind-to core --mca btl self,vader";
  } else {
    command = "mpirun.mpich -hosts 127.0.0.1 -n 2 -bind-to core -genv UCX_TLS ";
    command += cma ? "self,sm" : "self,posix,sysv";
  }
  return command + (way == "heap" ? " \"$COMMAND\" run " : " ");
}

double figure_after(const std::string& text, const std::string& label) {
  const std::size_t at = text.find(label);
  return at == std::string::npos ? 0 : std::atof(text.c_str() + at + label.size());
}

// The whole run, with the start of the job.
double hpcc_seconds(const std::string& launcher, benchmark::State& state) {
  const auto start = std::chrono::steady_clock::now();
  const std::string report =
      bench::file_after(std::string{"printf '%s\\n' "} + hpcc_input + " > hpccinf.txt && " +
                            "OPENBLAS_NUM_THREADS=1 " + launcher + "hpcc",
                        "hpccoutf.txt");
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  state.counters["RandomRing GB/s"] = figure_after(report, "RandomlyOrderedRingBandwidth_GBytes=");
  const bool passed =
      figure_after(report, "\nSuccess=") == 1 && report.find("FAILED") == std::string::npos;
  return passed ? taken.count() : 0;
}

}  // namespace

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (argc != 3) {
    std::fputs("usage: bench_mpi_heap openmpi|mpich heap|stock|no-cma\n", stderr);
    return 2;
  }
  bench::keep_jobs_on_this_machine();
  const bool open_mpi = std::string{argv[1]} == "openmpi";
  const std::string launcher = launcher_of(open_mpi, argv[2]);

  const std::string netpipe = launcher + (open_mpi ? "NPopenmpi" : "NPmpich2");
  for (const auto& [bytes, repeats] : {std::pair{8, 20'000},
                                       {256, 20'000},
                                       {4 << 10, 5000},
                                       {64 << 10, 1000},
                                       {1 << 20, 100},
                                       {16 << 20, 5}}) {
    bench::add_netpipe("netpipe", netpipe, bytes, repeats);
  }

  const auto folder = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  const auto exchange =
      folder / (open_mpi ? "bench_mpi_exchange_ompi-c" : "bench_mpi_exchange_mpich");
  ::setenv("EXCHANGE", exchange.c_str(), 1);
  for (const std::string kind : {"ping_pong", "allreduce"}) {
    const std::string command = std::string{launcher}.append("\"$EXCHANGE\" ").append(kind);
    bench::add_job(kind, [=](benchmark::State&) {
      return std::atof(bench::file_after(command + " > out", "out").c_str());
    });
  }
  if (open_mpi) {  // Debian builds hpcc for no other
    bench::add_job("hpcc", [=](benchmark::State& state) { return hpcc_seconds(launcher, state); });
  }
  benchmark::RunSpecifiedBenchmarks();
}
