// What a rank costs, and what each of its peers adds, when every process of a machine connects to
// every other. Prints a Markdown table of means over the processes.
//
//   bench_mpi_cost [PROCESSES...]

#include <pthread.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include <pinyard/cache.hpp>
#include <pinyard/pool.hpp>
#include <pinyard/share.hpp>

namespace {

using pinyard::Access;

constexpr int most_processes = 1024;
constexpr std::size_t pool_bytes = 16 << 20;
constexpr std::size_t message_bytes = 64;

constexpr std::array columns{"Descriptors", "Mappings",        "Threads",          "Private KiB",
                             "Shared KiB",  "Page tables KiB", "Address space KiB"};
using Usage = std::array<double, columns.size()>;

struct Stage {
  const char* name;
  bool for_each_peer;
};
constexpr std::array<Stage, 5> stages{{
    {"rank: a cache and the watcher", false},
    {"rank: a shared pool of 16 MiB", false},
    {"rank: an endpoint and two exports", false},
    {"peer: connected both ways, heap memory read", true},
    {"peer: pool memory read", true},
}};

double field_of(const char* path, const std::string& name) {
  std::ifstream file{path};
  double value = 0;
  for (std::string word; file >> word && word != name;) {
  }
  file >> value;
  return value;
}

Usage usage_now() {
  const auto descriptors = std::distance(std::filesystem::directory_iterator{"/proc/self/fd"}, {});
  std::ifstream maps{"/proc/self/maps"};
  const auto mappings = std::count(std::istreambuf_iterator<char>{maps}, {}, '\n');
  return {static_cast<double>(descriptors),
          static_cast<double>(mappings),
          field_of("/proc/self/status", "Threads:"),
          field_of("/proc/self/smaps_rollup", "Anonymous:"),
          field_of("/proc/self/smaps_rollup", "Pss_Shmem:"),  // a page is split among its users
          field_of("/proc/self/status", "VmPTE:"),
          field_of("/proc/self/status", "VmSize:")};
}

struct Posted {
  void post(pinyard::Wire from) {
    size = std::copy(from.begin(), from.end(), data.begin()) - data.begin();
  }
  pinyard::Wire wire() const { return {data.data(), size}; }

  std::size_t size;
  std::array<std::byte, pinyard::max_address_size> data;
};

// In memory that all the processes share.
struct Board {
  struct Rank {
    Posted address, heap_handle, pool_handle;
    std::array<Usage, stages.size() + 1> usage;
  };

  pthread_barrier_t barrier;
  std::array<Rank, most_processes> ranks;
};

struct FreeRegistrar {
  using Key = int;
  static pinyard::Result<Key> pin(const pinyard::PinRequest&) { return 0; }
  static void unpin(Key) {}
};

void be_rank(Board& board, int rank, int processes) {
  Board::Rank& own = board.ranks[rank];
  // The board's own pages must not count as a cost.
  ::madvise(&board, offsetof(Board, ranks) + processes * sizeof(Board::Rank), MADV_POPULATE_WRITE);
  auto record = [&, stage = 0]() mutable {
    pthread_barrier_wait(&board.barrier);
    own.usage[stage++] = usage_now();
    pthread_barrier_wait(&board.barrier);
  };
  std::vector<char> message(message_bytes), received(message_bytes);
  std::vector<pinyard::Peer> peers(processes);
  usage_now();
  record();

  auto cache = pinyard::make_cache(FreeRegistrar{}).value();
  cache.acquire(message, Access::all).value();
  record();

  auto pool = pinyard::Pool::create({.size = pool_bytes, .shared = true}).value();
  const pinyard::Block block = pool.allocate(message_bytes).value();
  pinyard::copy(block.buffer(), message).value();
  record();

  auto endpoint = pinyard::Endpoint::create().value();
  const pinyard::Export on_heap = endpoint.share(message, Access::remote_read).value();
  const pinyard::Export in_pool = endpoint.share(block.buffer(), Access::remote_read).value();
  own.address.post(endpoint.address());
  own.heap_handle.post(on_heap.handle());
  own.pool_handle.post(in_pool.handle());
  record();

  for (int step = 1; step < processes; ++step) {
    const Board::Rank& other = board.ranks[(rank + step) % processes];
    peers[step] = endpoint.connect(other.address.wire()).value();
    peers[step].read(other.heap_handle.wire(), 0, received).value();
  }
  record();

  for (int step = 1; step < processes; ++step) {
    peers[step]
        .read(board.ranks[(rank + step) % processes].pool_handle.wire(), 0, received)
        .value();
  }
  record();
  ::_exit(0);
}

// If one fails, the others end with this process.
bool run_ranks(Board& board, int processes) {
  pthread_barrierattr_t shared;
  pthread_barrierattr_init(&shared);
  pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
  pthread_barrier_init(&board.barrier, &shared, processes);
  for (int rank = 0; rank < processes; ++rank) {
    const pid_t pid = ::fork();
    if (pid < 0) return false;
    if (pid != 0) continue;
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    be_rank(board, rank, processes);
  }
  int status = 0;
  while (status == 0 && ::wait(&status) > 0) {
  }
  return status == 0;
}

void print_rows(const Board& board, int processes) {
  for (std::size_t stage = 0; stage < stages.size(); ++stage) {
    std::printf("| %d | %s |", processes, stages[stage].name);
    for (std::size_t column = 0; column < columns.size(); ++column) {
      double sum = 0;
      for (const Board::Rank& rank : std::span{board.ranks}.first(processes)) {
        sum += rank.usage[stage + 1][column] - rank.usage[stage][column];
      }
      std::printf(" %.1f |", sum / processes / (stages[stage].for_each_peer ? processes - 1 : 1));
    }
    std::puts("");
  }
  std::fflush(stdout);
}

}  // namespace

int main(int argc, char** argv) {
  std::vector<int> sizes{2, 16, 64, 256};
  if (argc > 1) sizes.resize(argc - 1);
  for (int i = 1; i < argc; ++i) sizes[i - 1] = std::atoi(argv[i]);
  if (std::ranges::min(sizes) < 2 || std::ranges::max(sizes) > most_processes) {
    std::fprintf(stderr, "usage: bench_mpi_cost [PROCESSES...], each from 2 to %d\n",
                 most_processes);
    return 2;
  }
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &files);
  void* board =
      ::mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (board == MAP_FAILED) return 1;

  std::printf("| Processes | For each |");
  for (const char* column : columns) std::printf(" %s |", column);
  std::printf("\n|---|---|");
  for (std::size_t i = 0; i < columns.size(); ++i) std::printf("---|");
  std::puts("");
  std::fflush(stdout);
  for (const int processes : sizes) {
    if (!run_ranks(*static_cast<Board*>(board), processes)) {
      std::fprintf(stderr, "bench_mpi_cost: one of %d processes failed\n", processes);
      return 1;
    }
    print_rows(*static_cast<Board*>(board), processes);
  }
}
