#include "scale/job.hpp"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>

namespace bench {
namespace {

std::size_t times_the_usual = 0;

}  // namespace

std::size_t Job::resident_bytes() {
  std::size_t mapped = 0;
  std::size_t resident = 0;
  std::ifstream{"/proc/self/statm"} >> mapped >> resident;
  return resident * ::getpagesize();
}

void add_job(const char* name, void (*run)(Job&)) {
  const auto once = [run](benchmark::State& state) {
    Job job{state, times_the_usual};
    run(job);
  };
  benchmark::RegisterBenchmark(name, once)->Iterations(1)->UseManualTime();
}

}  // namespace bench

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  bench::times_the_usual = argc == 2 ? std::strtoul(argv[1], nullptr, 10) : 0;
  if (bench::times_the_usual == 0) {
    (void)std::fputs("usage: bench_scale TIMES [--benchmark_filter=JOB]\n", stderr);
    return 2;
  }
  bench::add_region_jobs();
  bench::add_export_jobs();
  bench::add_pool_jobs();
  benchmark::RunSpecifiedBenchmarks();
}
