// A halo exchange on a grid, once with plain MPI and once with pinyard. The results must be equal.
//
//   mpirun -n 4 pinyard-halo [ROWS COLUMNS STEPS]

#include <algorithm>
#include <charconv>
#include <cinttypes>
#include <cstdio>
#include <optional>
#include <string_view>
#include <vector>

#include <pinyard/pool.hpp>

#include "exchange.hpp"

namespace halo {
namespace {

constexpr int largest_argument = 1 << 24;

struct Job {
  int rows = 1024;
  int columns = 1024;
  int steps = 100;
};

bool read_number(std::string_view text, int& number) {
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc{} && end == text.end() && number >= 1 && number <= largest_argument;
}

std::optional<Job> read_job(std::span<char*> words, const Ring& ring) {
  Job job;
  const bool understood =
      words.empty() || (words.size() == 3 && read_number(words[0], job.rows) &&
                        read_number(words[1], job.columns) && read_number(words[2], job.steps));
  if (understood && job.rows >= ring.size) return job;
  return std::nullopt;
}

Shape share_of(const Job& job, const Ring& ring) {
  const auto start = [&](std::size_t rank) { return rank * job.rows / ring.size; };
  const std::size_t first = start(ring.rank);
  return {first, start(ring.rank + 1) - first, static_cast<std::size_t>(job.columns)};
}

// Returns the seconds that it took.
double simulate(const Strip& strip, int steps, auto fill_halos) {
  MPI_Barrier(MPI_COMM_WORLD);
  const double start = MPI_Wtime();
  for (int step = 0; step < steps; ++step) {
    fill_halos(step);
    strip.relax(step);
  }
  MPI_Barrier(MPI_COMM_WORLD);
  return MPI_Wtime() - start;
}

double with_plain_mpi(const Ring& ring, const Strip& strip, int steps) {
  return simulate(strip, steps, [&](int step) {
    for (const Side side : {above, below}) {
      ring.shift(side, std::as_bytes(strip.edge(step, side)),
                 std::as_writable_bytes(strip.halo(step, opposite(side))));
    }
  });
}

double with_pinyard(const Ring& ring, const Strip& strip, int steps) {
  Exchange exchange{ring, strip};
  const double seconds = simulate(strip, steps, [&](int step) { exchange.fill_halos(step); });
  std::printf("rank %d: %s\n", ring.rank, exchange.describe().c_str());
  std::fflush(stdout);
  MPI_Barrier(MPI_COMM_WORLD);  // describe() asks about the neighbours' loans
  return seconds;
}

bool compare(const Job& job, const Ring& ring) {
  const Shape shape = share_of(job, ring);
  std::vector<double> plain_cells(shape.cells());
  const Strip plain{shape, plain_cells};
  const double plain_seconds = with_plain_mpi(ring, plain, job.steps);

  // Neighbours on this machine map a shared pool, and so read it without a system call.
  const std::size_t bytes = shape.cells() * sizeof(double);
  auto pool = pinyard::Pool::create({.size = bytes, .shared = true, .heap = pinyard::Heap::bump});
  const pinyard::Block block = pool.value().allocate(bytes).value();
  auto* cells = reinterpret_cast<double*>(block.buffer().writable_bytes().data());
  const Strip ours{shape, {cells, shape.cells()}};
  const double our_seconds = with_pinyard(ring, ours, job.steps);

  const bool equal = std::ranges::equal(plain.interior(job.steps), ours.interior(job.steps));
  const std::array<std::uint64_t, 2> mine{equal ? 0U : 1U, ours.checksum(job.steps)};
  std::array<std::uint64_t, 2> sums{};
  MPI_Allreduce(mine.data(), sums.data(), 2, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
  const auto [differing, checksum] = sums;
  if (ring.rank == 0) {
    std::printf("plain MPI %.3f s, pinyard %.3f s; the results %s; checksum %016" PRIx64 "\n",
                plain_seconds, our_seconds, differing == 0 ? "are equal" : "DIFFER", checksum);
  }
  return differing == 0;
}

int run(std::span<char*> words) {
  const Ring ring;
  try {
    if (const std::optional<Job> job = read_job(words, ring)) return compare(*job, ring) ? 0 : 1;
  } catch (const std::exception& failure) {
    std::fprintf(stderr, "pinyard-halo: rank %d: %s\n", ring.rank, failure.what());
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  if (ring.rank == 0) {
    std::fprintf(stderr,
                 "usage: pinyard-halo [ROWS COLUMNS STEPS]\n"
                 "Each is from 1 to %d, and every rank needs a row.\n",
                 largest_argument);
  }
  return 2;
}

}  // namespace
}  // namespace halo

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  const int status = halo::run({argv + 1, argv + argc});
  MPI_Finalize();
  return status;
}
