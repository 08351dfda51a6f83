// An ordinary MPI program for two ranks, which knows nothing of pinyard. It checks every word that
// it receives.
//
//   mpi_client windows|threads|reuse|alloc_mem

#include <mpi.h>
#include <sys/mman.h>

#include <cstdint>
#include <cstdio>
#include <map>
#include <numeric>
#include <span>
#include <string>
#include <thread>
#include <vector>

namespace {

using Words = std::span<std::uint32_t>;

constexpr int count = 1 << 16;  // well above what is sent eagerly
constexpr std::size_t bytes = count * sizeof(std::uint32_t);
constexpr int rounds = 10;

int rank = 0;
int other = 0;

std::uint32_t first_word(int owner, int round) { return (round * 2 + owner) * 1'000'003U; }

void fill(Words words, int round) {
  std::iota(words.begin(), words.end(), first_word(rank, round));
}

void expect_the_others(Words words, int round) {
  std::uint32_t expected = first_word(other, round);
  for (const std::uint32_t word : words) {
    if (word == expected++) continue;
    std::fprintf(stderr, "rank %d received wrong data in round %d\n", rank, round);
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
}

// Trades the first half of 2 * bytes of memory for the other rank's, which lands in the second.
void trade(void* memory, int round, int tag = 0) {
  const Words out{static_cast<std::uint32_t*>(memory), count};
  const Words in{out.data() + count, count};
  fill(out, round);
  MPI_Sendrecv(out.data(), count, MPI_UINT32_T, other, tag, in.data(), count, MPI_UINT32_T, other,
               tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  expect_the_others(in, round);
}

void trade_in_new_mapping(int round, int tag = 0) {
  void* memory =
      mmap(nullptr, 2 * bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  trade(memory, 2 * round, tag);
  trade(memory, 2 * round + 1, tag);
  munmap(memory, 2 * bytes);
}

void reuse() {
  for (int round = 0; round < rounds; ++round) {
    trade_in_new_mapping(round);
    std::vector<std::byte> from_malloc(2 * bytes + round * 100'000);
    trade(from_malloc.data(), round);
  }
}

void threads() {
  std::vector<std::jthread> workers(3);
  for (int tag = 0; tag < 3; ++tag) {
    workers[tag] = std::jthread{[tag] {
      for (int round = 0; round < rounds; ++round) trade_in_new_mapping(tag * rounds + round, tag);
    }};
  }
}

void alloc_mem() {
  MPI_Info info{};
  MPI_Info_create(&info);
  MPI_Info_set(info, "mpool_hints", "shared,size=1M");
  MPI_Info pooled{};
  MPI_Info_create(&pooled);
  MPI_Info_set(pooled, "mpool_hints", "mpool=pinyard");
  std::vector<void*> kept(rounds);
  for (int round = 0; round < rounds; ++round) {
    MPI_Alloc_mem(2 * bytes, info, &kept[round]);
    trade(kept[round], round);
    void* brief = nullptr;
    MPI_Alloc_mem(2 * bytes, pooled, &brief);
    trade(brief, round);
    MPI_Free_mem(brief);
  }
  for (void* memory : kept) MPI_Free_mem(memory);
  MPI_Info_free(&pooled);
  MPI_Info_free(&info);
}

void put_and_get(MPI_Win window, Words exposed) {
  std::vector<std::uint32_t> own(count);
  for (int round = 0; round < rounds; round += 2) {
    fill(own, round);
    MPI_Win_fence(0, window);
    MPI_Put(own.data(), count, MPI_UINT32_T, other, 0, count, MPI_UINT32_T, window);
    MPI_Win_fence(0, window);
    expect_the_others(exposed, round);

    fill(exposed, round + 1);
    MPI_Win_fence(0, window);
    MPI_Get(own.data(), count, MPI_UINT32_T, other, 0, count, MPI_UINT32_T, window);
    MPI_Win_fence(0, window);
    expect_the_others(own, round + 1);
  }
}

void windows() {
  for (int again = 0; again < 2; ++again) {
    std::uint32_t* memory = nullptr;
    MPI_Alloc_mem(bytes, MPI_INFO_NULL, &memory);
    MPI_Win window{};
    MPI_Win_create(memory, bytes, sizeof(std::uint32_t), MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    put_and_get(window, {memory, count});
    MPI_Win_free(&window);
    MPI_Free_mem(memory);
  }
}

}  // namespace

int main(int argc, char** argv) {
  const std::map<std::string, void (*)()> scenes{
      {"windows", windows}, {"threads", threads}, {"reuse", reuse}, {"alloc_mem", alloc_mem}};
  if (argc != 2 || !scenes.contains(argv[1])) return 2;
  const auto scene = scenes.at(argv[1]);
  const int wanted = scene == threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
  int provided = 0;
  MPI_Init_thread(&argc, &argv, wanted, &provided);
  if (provided < wanted) MPI_Abort(MPI_COMM_WORLD, 1);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  other = 1 - rank;
  scene();
  MPI_Finalize();
}
