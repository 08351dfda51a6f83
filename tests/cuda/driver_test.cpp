// Loading the driver, Buffer::classify and copy.
#include <dlfcn.h>

#include <cstdlib>
#include <vector>

#include "base/range.hpp"
#include "cuda/gpu.hpp"
#include "support/pattern.hpp"

namespace pinyard::test {
namespace {

using Loading = GpuTest;
using Classify = GpuTest;
using Copy = GpuTest;

constexpr PoolOptions small_gpu_pool{.size = 4 * MiB, .memory = Memory::cuda};

Result<Buffer> classify(Buffer buffer) {
  return Buffer::classify(Range::of(buffer).pointer(), buffer.size());
}

TEST_F(Loading, WithoutADriverTheBackEndIsOffAndSaysWhy) {
  ASSERT_OK(configure("cuda.library=/nowhere/libcuda.so.1"));
  int host = 0;
  EXPECT_EQ(must(Buffer::classify(&host, sizeof host)).memory(), Memory::host);
  EXPECT_FAILS(Pool::create(small_gpu_pool), Errc::unsupported, "there is no CUDA driver");
  EXPECT_FAILS(copy({&host, 4}, {Memory::cuda, 4096, 4}), Errc::unsupported, "/nowhere/libcuda");
  EXPECT_NE(describe().find("there is no CUDA driver"), std::string::npos);
  EXPECT_FAILS(must(Endpoint::create()).share({Memory::cuda, 4096, 4}, Access::remote_read),
               Errc::unsupported, "there is no CUDA driver");
}

TEST_F(Loading, ALibraryThatLacksASymbolIsRefused) {
  ASSERT_OK(configure("cuda.library=libm.so.6"));
  EXPECT_FAILS(Pool::create(small_gpu_pool), Errc::unsupported, "CUDA 12.0 or later");
}

TEST_F(Loading, ADriverWithoutAGpuSaysSo) {
  ::unsetenv(cuda_double::card_variable);
  ::setenv("CUDA_VISIBLE_DEVICES", "", 1);
  EXPECT_FAILS(Pool::create(small_gpu_pool), Errc::unsupported, "CUDA_ERROR_NO_DEVICE");
}

TEST_F(Loading, WorkOnHostMemoryDoesNotStartTheDriver) {
  std::vector<std::byte> from(100);
  std::vector<std::byte> to(100);
  Endpoint endpoint = must(Endpoint::create());
  const Export lent = must(endpoint.share(must(classify(from)), Access::remote_read));
  ASSERT_OK(must(endpoint.connect(endpoint.address())).read(lent.handle(), 0, to));
  EXPECT_NE(describe().find("cuda"), std::string::npos);
  int count = 0;
  EXPECT_EQ(cuDeviceGetCount(&count), CUDA_ERROR_NOT_INITIALIZED);
}

TEST_F(Loading, BindsVersionedSymbols) {
  use_gpu();
  const std::size_t before = free_gpu_bytes();
  must(Pool::create({.size = 64 * MiB, .memory = Memory::cuda})).reset();
  EXPECT_GT(free_gpu_bytes(), before - 32 * MiB);
  EXPECT_NE(::dlsym(RTLD_DEFAULT, "cuMemFree"), ::dlsym(RTLD_DEFAULT, "cuMemFree_v2"));
  EXPECT_ON_DOUBLE(cuda_double::calls("cuMemFree") == 0 && cuda_double::calls("cuMemFree_v2") == 1);
}

TEST_F(Loading, AChildForkedAfterTheStartIsToldSo) {
  Pool pool = must(Pool::create(small_gpu_pool));
  EXPECT_TRUE(in_child([&] {
    EXPECT_FAILS(Pool::create(small_gpu_pool), Errc::forked, "fork before that");
    pool.reset();
  }));
  use_gpu();
  fill(pool.extent(), 1);
  EXPECT_TRUE(holds(pool.extent(), 1));
}

TEST_F(Classify, TellsEachKindOfMemory) {
  use_gpu();
  const Buffer inside = must(allocate(MiB).slice(1001, 77));
  const Buffer found = must(classify(inside));
  EXPECT_EQ(found.memory(), Memory::cuda);
  EXPECT_EQ(Range::of(found), Range::of(inside));
  EXPECT_EQ(must(classify(allocate_virtual(2))).memory(), Memory::cuda);
  EXPECT_EQ(must(classify(allocate_managed(MiB))).memory(), Memory::cuda_managed);

  std::vector<std::byte> host(8192);
  EXPECT_EQ(must(classify(host)).memory(), Memory::host);
  CU(cuMemHostRegister(host.data(), host.size(), 0));
  EXPECT_EQ(must(classify(host)).memory(), Memory::host);
  CU(cuMemHostUnregister(host.data()));
}

TEST_F(Classify, NamesTheGpuAndNeedsNoContext) {
  NEEDS_TWO_GPUS();
  use_gpu(1);
  const Buffer buffer = allocate(MiB);
  leave_context();
  EXPECT_EQ(must(classify(buffer)).device(), 1);
  EXPECT_EQ(current_context(), nullptr);
}

TEST_F(Classify, RefusesBadRanges) {
  use_gpu();
  EXPECT_FAILS(Buffer::classify(nullptr, 1), Errc::invalid, "null");
  void* start = Range::of(allocate(2 * MiB)).pointer();
  EXPECT_FAILS(Buffer::classify(start, 0), Errc::invalid, "size is 0");
  EXPECT_FAILS(Buffer::classify(start, SIZE_MAX), Errc::invalid, "wraps");
  EXPECT_FAILS(Buffer::classify(start, 2 * MiB + 1), Errc::invalid, "past the end");
}

TEST_F(Copy, GoesBetweenEveryPairOfKinds) {
  use_gpu();
  constexpr std::size_t size = MiB + 4097;
  std::vector<std::byte> storage(4 * size);
  const auto kinds = [&](std::size_t at) {
    const std::uintptr_t host = Buffer{storage}.address() + at;
    return std::array{Buffer{Memory::host, host, size}, Buffer{Memory::mmio, host + size, size},
                      allocate(size), allocate_managed(size)};
  };
  const auto targets = kinds(2 * size);
  std::uint64_t seed = 0;
  for (const Buffer from : kinds(0)) {
    for (const Buffer to : targets) {
      fill(from, ++seed);
      ASSERT_OK(copy(to, from));
      EXPECT_TRUE(holds(to, seed, 0, create_stream()))
          << to_string(from.memory()) << " to " << to_string(to.memory());
    }
  }
}

TEST_F(Copy, AllowsOverlapInBothDirections) {
  use_gpu();
  constexpr std::size_t size = 2 * MiB + 5;
  const Buffer all = allocate_filled(size + 1000, 1);
  const Buffer low = must(all.slice(0, size));
  const Buffer high = must(all.slice(1000, size));
  ASSERT_OK(copy(high, low));
  EXPECT_TRUE(holds(high, 1));
  ASSERT_OK(copy(low, high));
  EXPECT_TRUE(holds(low, 1));
}

TEST_F(Copy, LeavesTheCallersContextAlone) {
  CUcontext own = create_context();
  const Buffer buffer = allocate_filled(4096, 1);
  std::vector<std::byte> host(4096);
  ASSERT_OK(copy(host, buffer));
  EXPECT_EQ(current_context(), own);
  leave_context();
  ASSERT_OK(copy(host, buffer));
  EXPECT_EQ(current_context(), nullptr);
  EXPECT_TRUE(has_pattern(host, 1));

  unsigned flags = 0;
  int active = 1;
  CU(cuDevicePrimaryCtxGetState(0, &flags, &active));
  EXPECT_EQ(active, 0) << "a primary context was made for nothing";
}

TEST_F(Copy, RefusesBadBuffers) {
  use_gpu();
  std::vector<std::byte> host(4 * MiB);
  const Buffer buffer = allocate(2 * MiB);
  EXPECT_FAILS(copy(buffer, host), Errc::invalid, "into a buffer of");
  EXPECT_FAILS(copy(std::as_const(host), buffer), Errc::denied, "read-only");
  EXPECT_FAILS(copy(host, gpu_buffer(buffer.address(), 2 * MiB + 1)), Errc::invalid,
               "past the end");
  EXPECT_FAILS(copy(host, gpu_buffer(0, 1)), Errc::invalid, "null");
  EXPECT_OK(copy(buffer, Buffer{}));
  release(buffer);
  EXPECT_FAILS(copy(host, buffer), Errc::invalid, "no GPU memory at");
}

}  // namespace
}  // namespace pinyard::test
