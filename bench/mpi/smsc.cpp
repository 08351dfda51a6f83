// A ping-pong between two ranks of Open MPI 5, rewritten before each transfer and read after it.
// It starts its own job.
//
//   bench_mpi_smsc pinyard|stock cma|no-cma|denied [BENCHMARK OPTIONS]
//
// no-cma tells Open MPI to use none. With denied, the kernel refuses it.

#include <dlfcn.h>
#include <linux/capability.h>
#include <mpi.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <vector>

#include "share/ping_pong.hpp"

namespace {

struct Game {
  std::int64_t size = 0;  // 0: no more
  std::int64_t rounds = 0;
  std::int64_t shared = 0;
};

// Stock Open MPI ignores the hint, and takes both kinds of buffer from malloc.
class Rank {
 public:
  Rank(int other, const Game& game) : other_{other}, size_(game.size), shared_{game.shared != 0} {
    if (shared_) {
      MPI_Info info{};
      MPI_Info_create(&info);
      MPI_Info_set(info, "mpool_hints", "shared");
      MPI_Alloc_mem(2 * game.size, info, &memory_);
      MPI_Info_free(&info);
    } else {
      memory_ = new std::byte[2 * size_];
    }
  }
  Rank(const Rank&) = delete;
  ~Rank() { shared_ ? static_cast<void>(MPI_Free_mem(memory_)) : delete[] memory_; }

  std::span<std::byte> outgoing() const { return {memory_, size_}; }
  void send() const { MPI_Send(memory_, count(), MPI_BYTE, other_, 0, MPI_COMM_WORLD); }
  std::span<const std::byte> receive() const {
    MPI_Recv(memory_ + size_, count(), MPI_BYTE, other_, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return {memory_ + size_, size_};
  }

 private:
  int count() const { return static_cast<int>(size_); }

  int other_;
  std::size_t size_;
  bool shared_;
  std::byte* memory_ = nullptr;
};

Game announce(Game game = {}) {
  MPI_Bcast(&game, sizeof game, MPI_BYTE, 0, MPI_COMM_WORLD);
  return game;
}

void ping_pong(benchmark::State& state, bool shared) {
  const auto timed_rounds = static_cast<std::int64_t>(state.max_iterations + 1) / 2;
  Rank rank(1, announce({state.range(0), bench::warm_up_rounds + timed_rounds, shared}));
  bench::ping(rank, state);
}

int launch(std::vector<std::string> words) {
  const bool stock = words[1] == "stock";
  ::setenv("OMPI_MCA_opal_mca_base_component_path",
           stock ? "SYSTEM_DEFAULT" : PLUGINS ":SYSTEM_DEFAULT", 1);
  if (words[2] == "no-cma") ::setenv("OMPI_MCA_smsc", "^cma", 1);
  if (words[2] == "denied") ::prctl(PR_CAPBSET_DROP, CAP_SYS_PTRACE);  // which only root has
  ::setenv("PMIX_MCA_ptl_tcp_if_include", "lo", 1);
  ::setenv("HWLOC_PLUGINS_PATH", "/nonexistent", 1);  // one of them looks for X displays
  words[0] = std::filesystem::read_symlink("/proc/self/exe");
  words.insert(words.begin(), {"mpirun", "-n", "2", "--allow-run-as-root", "--oversubscribe",
                               "--mca", "pml", "ob1", "--mca", "btl", "self,sm"});
  std::vector<char*> argv(words.size() + 1);
  for (std::size_t i = 0; i < words.size(); ++i) argv[i] = words[i].data();
  ::execvp(argv[0], argv.data());
  return 127;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 3) {
    std::fputs("usage: bench_mpi_smsc pinyard|stock cma|no-cma|denied\n", stderr);
    return 2;
  }
  if (std::getenv("OMPI_COMM_WORLD_RANK") == nullptr) return launch({argv, argv + argc});
  if (std::string{argv[2]} == "denied") ::prctl(PR_SET_DUMPABLE, 0);
  MPI_Init(&argc, &argv);
  const bool loaded = ::dlopen(PLUGINS "/mca_smsc_pinyard.so", RTLD_LAZY | RTLD_NOLOAD) != nullptr;
  if (loaded != (std::string{argv[1]} == "pinyard")) MPI_Abort(MPI_COMM_WORLD, 1);
  int own = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &own);
  if (own == 0) {
    benchmark::Initialize(&argc, argv);
    for (const bool shared : {true, false}) {
      benchmark::RegisterBenchmark(shared ? "shared" : "heap", ping_pong, shared)
          ->ArgsProduct({{64, 8 << 10, 64 << 10, 1 << 20, 16 << 20}})
          ->UseRealTime();
    }
    benchmark::RunSpecifiedBenchmarks();
    announce();
  } else {
    for (Game game = announce(); game.size != 0; game = announce()) {
      Rank rank(0, game);
      bench::pong(rank, game.rounds);
    }
  }
  MPI_Finalize();
}
