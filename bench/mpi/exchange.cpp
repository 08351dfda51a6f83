// An MPI program that knows nothing of pinyard. It rewrites 1 MiB before each transfer, and reads
// all that arrived. Rank 0 prints the seconds of one way, or of one allreduce.
//
//   mpirun -n 2 bench_mpi_exchange ping_pong|allreduce

#include <mpi.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <numeric>
#include <string_view>
#include <vector>

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  const bool reduces = argc > 1 && std::string_view{argv[1]} == "allreduce";
  constexpr int count = (1 << 20) / sizeof(std::int64_t);
  constexpr int untimed = 20;
  constexpr int timed = 400;
  std::vector<std::int64_t> sent(count), received(count);

  double start = 0;
  for (std::int64_t round = 0; round < untimed + timed; ++round) {
    if (round == untimed) start = MPI_Wtime();
    const bool sends = reduces || round % 2 == rank;
    if (sends) std::ranges::fill(sent, round);
    if (reduces) {
      MPI_Allreduce(sent.data(), received.data(), count, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
    } else if (sends) {
      MPI_Send(sent.data(), count, MPI_INT64_T, 1 - rank, 0, MPI_COMM_WORLD);
      continue;
    } else {
      MPI_Recv(received.data(), count, MPI_INT64_T, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    const std::int64_t sum = std::accumulate(received.begin(), received.end(), std::int64_t{0});
    if (sum != (reduces ? 2 : 1) * round * count) MPI_Abort(MPI_COMM_WORLD, 1);
  }
  if (rank == 0) std::printf("%g\n", (MPI_Wtime() - start) / timed);
  MPI_Finalize();
}
