// MPI_Alloc_mem and MPI_Free_mem in one rank, through MPI's own interface.
//
//   bench_mpi_alloc_mem pinyard|stock single|multiple [BENCHMARK OPTIONS]

#include <benchmark/benchmark.h>
#include <mpi.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <string>
#include <vector>

namespace {

constexpr MPI_Aint page = 4096;

// Writes to the block every `stride` bytes; with 0, to its first byte alone.
char* allocate(MPI_Aint size, MPI_Aint stride = 0, MPI_Info info = MPI_INFO_NULL) {
  char* block = nullptr;
  MPI_Alloc_mem(size, info, &block);
  for (MPI_Aint at = 0; at < size; at += stride != 0 ? stride : size) block[at] = 1;
  benchmark::DoNotOptimize(block);
  return block;
}

void one_block(benchmark::State& state, MPI_Aint stride) {
  MPI_Free_mem(allocate(state.range(0), stride));
  for (auto _ : state) MPI_Free_mem(allocate(state.range(0), stride));
}

void hinted(benchmark::State& state) {
  MPI_Info info{};
  MPI_Info_create(&info);
  MPI_Info_set(info, "mpool_hints", "shared");
  MPI_Free_mem(allocate(state.range(0), 0, info));
  for (auto _ : state) MPI_Free_mem(allocate(state.range(0), 0, info));
  MPI_Info_free(&info);
}

// All are allocated, and then all are freed.
void batch(benchmark::State& state, MPI_Aint stride) {
  std::vector<char*> blocks(state.range(1));
  while (state.KeepRunningBatch(state.range(1))) {
    for (char*& block : blocks) block = allocate(state.range(0), stride);
    for (char* block : blocks) MPI_Free_mem(block);
  }
}

// One of many live blocks is replaced, by one of a size between 16 B and the first argument.
void replace(benchmark::State& state) {
  std::minstd_rand random{1};
  std::uniform_real_distribution<> exponent{4, std::log2(state.range(0))};
  std::vector<MPI_Aint> sizes(65536);
  for (MPI_Aint& size : sizes) size = static_cast<MPI_Aint>(std::exp2(exponent(random)));
  std::vector<char*> blocks(state.range(1));
  const auto next = [&] { return allocate(sizes[random() % sizes.size()]); };
  for (char*& block : blocks) block = next();
  for (auto _ : state) {
    char*& block = blocks[random() % blocks.size()];
    MPI_Free_mem(block);
    block = next();
  }
  for (char* block : blocks) MPI_Free_mem(block);
}

}  // namespace

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (argc != 3) {
    std::fputs("usage: bench_mpi_alloc_mem pinyard|stock single|multiple\n", stderr);
    return 2;
  }
  const bool stock = std::string{argv[1]} == "stock";
  ::setenv("OMPI_MCA_opal_mca_base_component_path",
           stock ? "SYSTEM_DEFAULT" : PLUGINS ":SYSTEM_DEFAULT", 1);
  if (!stock) ::setenv("OMPI_MCA_mpool", "pinyard,hugepage", 1);  // so a failure to load is fatal
  ::setenv("OMPI_MCA_ess_singleton_isolated", "1", 1);
  ::setenv("OMPI_MCA_pml", "ob1", 1);
  ::setenv("OMPI_MCA_btl", "self", 1);
  ::setenv("HWLOC_PLUGINS_PATH", "/nonexistent", 1);  // one of them looks for X displays
  const bool multiple = std::string{argv[2]} == "multiple";
  int level = 0;
  MPI_Init_thread(nullptr, nullptr, multiple ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &level);

  using benchmark::RegisterBenchmark;
  constexpr std::int64_t KiB = 1024, MiB = 1024 * KiB;
  RegisterBenchmark("one", one_block, 0)->ArgsProduct({{64, 8 * KiB, MiB, 8 * MiB, 512 * MiB}});
  RegisterBenchmark("filled", one_block, page)->ArgsProduct({{MiB, 8 * MiB, 64 * MiB, 512 * MiB}});
  RegisterBenchmark("hinted", hinted)->ArgsProduct({{64, 64 * KiB, 8 * MiB}});
  RegisterBenchmark("batch", batch, 0)
      ->Args({64, 10'000})
      ->Args({256, 1000})
      ->Args({2 * KiB, 1000})
      ->Args({64 * KiB, 10'000})
      ->Args({4 * MiB, 1000});
  RegisterBenchmark("filled_batch", batch, page)
      ->Args({64 * KiB, 1000})
      ->Args({MiB, 400})
      ->Args({2 * MiB, 4});
  RegisterBenchmark("replace", replace)->Args({4 * KiB, 10'000})->Args({16 * MiB, 1000});
  RegisterBenchmark("two_threads", one_block, 0)->Arg(64)->Threads(2)->UseRealTime();
  benchmark::RunSpecifiedBenchmarks();
  MPI_Finalize();
}
