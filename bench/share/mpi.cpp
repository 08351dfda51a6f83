// MPI_Send and MPI_Recv between two ranks. Rank 0 runs the benchmarks and tells rank 1 what to
// run_ping_pong.
#define OMPI_SKIP_MPICXX 1
#define MPICH_SKIP_MPICXX 1
#include <mpi.h>

#include "share/ping_pong.hpp"

namespace {

class Rank {
 public:
  Rank(int other, std::size_t size)
      : other_{other}, size_{static_cast<int>(size)}, outgoing_{size}, incoming_{size} {}

  std::span<std::byte> outgoing() const { return outgoing_.bytes(); }
  void send() const { MPI_Send(outgoing().data(), size_, MPI_BYTE, other_, 0, MPI_COMM_WORLD); }
  std::span<const std::byte> receive() const {
    MPI_Recv(incoming_.bytes().data(), size_, MPI_BYTE, other_, 0, MPI_COMM_WORLD,
             MPI_STATUS_IGNORE);
    return incoming_.bytes();
  }

 private:
  int other_;
  int size_;
  bench::HeapBuffer outgoing_;
  bench::HeapBuffer incoming_;
};

struct Game {
  std::int64_t size = 0;  // 0: no more
  std::int64_t rounds = 0;
};

Game announce(Game game = {}) {
  MPI_Bcast(&game, sizeof game, MPI_BYTE, 0, MPI_COMM_WORLD);
  return game;
}

void pool(benchmark::State& state) {
  const auto timed_rounds = static_cast<std::int64_t>(state.max_iterations + 1) / 2;
  Rank rank(1, announce({state.range(0), bench::warm_up_rounds + timed_rounds}).size);
  bench::ping(rank, state);
}
BENCHMARK(pool)->Apply(bench::ping_pong_sizes);

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int own = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &own);
  if (own == 0) {
    benchmark::Initialize(&argc, argv);
    benchmark::RunSpecifiedBenchmarks();
    announce();
  } else {
    for (Game game = announce(); game.size != 0; game = announce()) {
      Rank rank(0, game.size);
      bench::pong(rank, game.rounds);
    }
  }
  MPI_Finalize();
}
