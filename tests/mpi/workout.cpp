// An ordinary MPI program for any number of ranks, which knows nothing of pinyard. For each kind of
// memory and of call it prints a digest of all that every rank received, so two runs can be
// compared line by line.
//
//   mpi_workout [WORDS]      the 32-bit words in each buffer

#include <mpi.h>
#include <sys/mman.h>

#include <array>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <span>
#include <vector>

namespace {

using Word = std::uint32_t;

int rank = 0;
int ranks = 0;
int words = 300'000;
std::uint64_t digest = 0;

int after(int steps = 1) { return (rank + steps) % ranks; }
int before(int steps = 1) { return (rank + ranks - steps) % ranks; }

enum class Source { malloc, alloc_mem, mmap };

// Each is new, so addresses come back with other pages and other contents.
class Array {
 public:
  Array(Source source, Word seed) : source_{source} {
    if (source == Source::malloc) memory_ = std::malloc(bytes());
    if (source == Source::alloc_mem) MPI_Alloc_mem(words * MPI_Aint{4}, MPI_INFO_NULL, &memory_);
    if (source == Source::mmap) {
      memory_ = mmap(nullptr, bytes(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    }
    std::iota(data(), data() + words, first_word(rank, seed));
  }
  Array(const Array&) = delete;
  ~Array() {
    if (source_ == Source::malloc) std::free(memory_);
    if (source_ == Source::alloc_mem) MPI_Free_mem(memory_);
    if (source_ == Source::mmap) munmap(memory_, bytes());
  }

  static Word first_word(int owner, Word seed) { return (seed * 64 + owner) * 2'654'435'761U; }
  static std::size_t bytes() { return words * sizeof(Word); }
  Word* data() const { return static_cast<Word*>(memory_); }

  void add_to_digest() const {
    for (const Word word : std::span(data(), words)) digest = (digest ^ word) * 0x100000001b3;
  }

 private:
  Source source_;
  void* memory_ = nullptr;
};

// Each of these has words / 4 words, and lies within one Array.
class Types {
 public:
  Types() {
    const int quarter = words / 4;
    MPI_Type_contiguous(quarter, MPI_UINT32_T, &all[0]);
    MPI_Type_vector(quarter / 5, 5, 13, MPI_UINT32_T, &all[1]);
    const std::array lengths{quarter / 2, 1, quarter - quarter / 2 - 1};
    const std::array starts{words / 2, 3, 7};
    MPI_Type_indexed(3, lengths.data(), starts.data(), MPI_UINT32_T, &all[2]);
    const std::array whole{10, words / 10}, part{5, words / 20}, corner{2, 11};
    MPI_Type_create_subarray(2, whole.data(), part.data(), corner.data(), MPI_ORDER_C, MPI_UINT32_T,
                             &all[3]);
    for (MPI_Datatype& type : all) MPI_Type_commit(&type);
  }
  Types(const Types&) = delete;
  ~Types() {
    for (MPI_Datatype& type : all) MPI_Type_free(&type);
  }

  std::array<MPI_Datatype, 4> all{};
};

void exchange(const void* out, int count, MPI_Datatype sent, void* in, MPI_Datatype received,
              int steps = 1) {
  MPI_Sendrecv(out, count, sent, after(steps), 0, in, count, received, before(steps), 0,
               MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

void contiguous(Source source) {
  for (int steps = 1; steps < ranks; ++steps) {
    const Array out{source, 1}, in{source, 2};
    for (const int size : {1, 255, 4097, 70'001, words * 4 - 3}) {
      exchange(reinterpret_cast<char*>(out.data()) + 1, std::min(size, words * 4 - 3), MPI_BYTE,
               reinterpret_cast<char*>(in.data()) + 3, MPI_BYTE, steps);
      in.add_to_digest();
    }
    exchange(out.data(), words, MPI_UINT32_T, in.data(), MPI_UINT32_T, steps);
    for (int i = 0; i < words; ++i) {
      if (in.data()[i] != Array::first_word(before(steps), 1) + i) MPI_Abort(MPI_COMM_WORLD, 1);
    }
  }
}

void derived(Source source) {
  const Types types;
  const Array out{source, 3};
  for (MPI_Datatype sent : types.all) {
    const Array in{source, 4};
    for (MPI_Datatype received : types.all) {
      exchange(out.data(), 1, sent, in.data(), received);
      in.add_to_digest();
    }
  }
}

void collective(Source source) {
  const Array out{source, 5}, in{source, 6};
  MPI_Allreduce(out.data(), in.data(), words, MPI_UINT32_T, MPI_SUM, MPI_COMM_WORLD);
  in.add_to_digest();
  const int each = words / ranks;
  MPI_Alltoall(out.data(), each, MPI_UINT32_T, in.data(), each, MPI_UINT32_T, MPI_COMM_WORLD);
  in.add_to_digest();
  MPI_Bcast(in.data(), words, MPI_UINT32_T, ranks - 1, MPI_COMM_WORLD);
  in.add_to_digest();
}

void one_sided(Source source) {
  const Types types;
  const Array exposed{source, 7}, own{source, 8};
  MPI_Win window{};
  MPI_Win_create(exposed.data(), words * MPI_Aint{4}, 4, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
  const auto epoch = [&](auto access) {
    MPI_Win_fence(0, window);
    access();
    MPI_Win_fence(0, window);
    exposed.add_to_digest();
    own.add_to_digest();
  };
  MPI_Datatype plain = types.all[0];
  for (MPI_Datatype target : {plain, types.all[2], types.all[3]}) {
    epoch([&] { MPI_Put(own.data() + 1, 1, plain, after(), 0, 1, target, window); });
    epoch([&] { MPI_Get(own.data(), 1, target, before(), 9, 1, plain, window); });
  }

  MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
  MPI_Win_lock_all(0, window);
  MPI_Accumulate(own.data(), 1, plain, 0, 1, 1, plain, MPI_SUM, window);
  Word earlier = 0;
  MPI_Fetch_and_op(own.data(), &earlier, MPI_UINT32_T, 0, 0, MPI_SUM, window);
  MPI_Win_unlock_all(window);
  MPI_Win_free(&window);
  exposed.add_to_digest();
}

void report(const char* source, const char* calls) {
  std::vector<std::uint64_t> all(ranks);
  MPI_Gather(&digest, 1, MPI_UINT64_T, all.data(), 1, MPI_UINT64_T, 0, MPI_COMM_WORLD);
  digest = 0;
  if (rank != 0) return;
  std::printf("%s, %s:", source, calls);
  for (const std::uint64_t each : all) std::printf(" %016" PRIx64, each);
  std::printf("\n");
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  if (argc > 1) words = std::atoi(argv[1]) / 20 * 20;
  if (words < 1000) MPI_Abort(MPI_COMM_WORLD, 2);
  for (const auto& [source, name] :
       {std::pair{Source::malloc, "malloc"}, std::pair{Source::alloc_mem, "MPI_Alloc_mem"},
        std::pair{Source::mmap, "mmap"}}) {
    contiguous(source), report(name, "contiguous");
    derived(source), report(name, "derived");
    collective(source), report(name, "collective");
    one_sided(source), report(name, "one-sided");
  }
  MPI_Finalize();
}
