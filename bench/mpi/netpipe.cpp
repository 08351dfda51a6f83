// Debian's NetPIPE between two ranks of this machine. The time is NetPIPE's own, for one way.
//
//   bench_mpi_netpipe pinyard|stock [BENCHMARK OPTIONS]

#include <benchmark/benchmark.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <string>

namespace {

constexpr const char* on_this_machine =
    " -n 2 --allow-run-as-root --oversubscribe --mca plm isolated --mca oob_tcp_if_include lo"
    " --mca pml ob1";
constexpr const char* shared_memory = " --mca btl self,vader";
// The one transport without an adapter that registers its buffers. That costs it next to nothing.
constexpr const char* loopback =
    " --mca btl self,ofi --mca btl_ofi_mode 2 --mca btl_ofi_provider_include sockets"
    " --mca btl_ofi_progress_mode manual -x FI_PROVIDER=sockets -x FI_SOCKETS_IFACE=lo";

std::string launcher;

// Seconds, or 0 after a failure.
double one_way_time(const char* transport, std::int64_t bytes, std::int64_t repeats) {
  std::string results = "/tmp/pinyard-netpipe-XXXXXX";
  ::close(::mkstemp(results.data()));
  const std::string size = std::to_string(bytes);
  const std::string command = launcher + on_this_machine + transport + " NPopenmpi -p 0 -l " +
                              size + " -u " + size + " -n " + std::to_string(repeats) + " -o " +
                              results;
  double measured_bytes = 0, megabits = 0, rounded_seconds = 0;
  if (std::system(command.c_str()) == 0) {
    std::ifstream{results} >> measured_bytes >> megabits >> rounded_seconds;
  }
  ::unlink(results.c_str());
  return megabits > 0 ? measured_bytes * 8 / (megabits * 1024 * 1024) : 0;
}

void netpipe(benchmark::State& state, const char* transport, std::int64_t repeats) {
  for (auto _ : state) {
    const double seconds = one_way_time(transport, state.range(0), repeats);
    if (seconds == 0) return state.SkipWithError("NetPIPE gave no figure");
    state.SetIterationTime(seconds);
    state.counters["MB/s"] = static_cast<double>(state.range(0)) / seconds / 1e6;
  }
}

void add_case(const char* name, const char* transport, std::int64_t bytes, std::int64_t repeats) {
  benchmark::RegisterBenchmark(name, netpipe, transport, repeats)
      ->Arg(bytes)
      ->Iterations(1)
      ->UseManualTime();
}

}  // namespace

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (argc != 2) {
    std::fputs("usage: bench_mpi_netpipe pinyard|stock\n", stderr);
    return 2;
  }
  ::setenv("COMMAND", COMMAND, 1);                    // so that the shell takes any path as it is
  ::setenv("HWLOC_PLUGINS_PATH", "/nonexistent", 1);  // one of them looks for X displays
  launcher = std::string{argv[1]} == "stock" ? "mpirun" : "\"$COMMAND\" mpirun";
  add_case("shared_memory", shared_memory, 8, 20'000);
  add_case("shared_memory", shared_memory, 1 << 20, 200);
  add_case("loopback", loopback, 8, 1000);
  add_case("loopback", loopback, 64 << 10, 500);
  add_case("loopback", loopback, 4 << 20, 20);
  benchmark::RunSpecifiedBenchmarks();
}
