// Debian's NetPIPE between two ranks of this machine, with and without the plug-ins.
//
//   bench_mpi_netpipe pinyard|stock [BENCHMARK OPTIONS]

#include <cstdio>

#include "job.hpp"

namespace {

constexpr const char* shared_memory = " --mca btl self,vader NPopenmpi";
// The one transport without an adapter that registers its buffers. That costs it next to nothing.
constexpr const char* loopback =
    " --mca btl self,ofi --mca btl_ofi_mode 2 --mca btl_ofi_provider_include sockets"
    " --mca btl_ofi_progress_mode manual -x FI_PROVIDER=sockets -x FI_SOCKETS_IFACE=lo NPopenmpi";

}  // namespace

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (argc != 2) {
    std::fputs("usage: bench_mpi_netpipe pinyard|stock\n", stderr);
    return 2;
  }
  bench::keep_jobs_on_this_machine();
  std::string launcher = std::string{argv[1]} == "stock" ? "mpirun" : "\"$COMMAND\" mpirun";
  launcher += bench::open_mpi_on_this_machine;
  bench::add_netpipe("shared_memory", launcher + shared_memory, 8, 20'000);
  bench::add_netpipe("shared_memory", launcher + shared_memory, 1 << 20, 200);
  bench::add_netpipe("loopback", launcher + loopback, 8, 1000);
  bench::add_netpipe("loopback", launcher + loopback, 64 << 10, 500);
  bench::add_netpipe("loopback", launcher + loopback, 4 << 20, 20);
  benchmark::RunSpecifiedBenchmarks();
}
