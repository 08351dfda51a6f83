// The cuda_host registrar, and how everything ends with the process.
#include <cstdlib>
#include <vector>

#include <pinyard/registrars/cuda_host.hpp>

#include "base/range.hpp"
#include "cuda/owner.hpp"

namespace pinyard::test {
namespace {

using HostCache = Cache<CudaHostRegistrar::Key>;

HostCache make_host_cache(const CudaHostOptions& options = {}) {
  return must(make_cache(must(CudaHostRegistrar::create(options))));
}

class CudaHost : public GpuTest {
 protected:
  Buffer part(std::size_t offset, std::size_t size) {
    return must(pool.extent().slice(offset, size));
  }

  // What the application gets when it registers these bytes itself.
  static CUresult register_own(Buffer buffer) {
    use_gpu();
    void* start = Range::of(buffer).pointer();
    const CUresult code = cuMemHostRegister(start, buffer.size(), 0);
    if (code == CUDA_SUCCESS) CU(cuMemHostUnregister(start));
    leave_context();
    return code;
  }

  std::vector<std::byte> heap = std::vector<std::byte>(20000);
  Pool pool = must(Pool::create({.size = MiB}));
};

using Exit = GpuTest;

TEST_F(CudaHost, RegistersOnlyWhileHeldByDefault) {
  HostCache cache = make_host_cache();
  auto held = must(cache.acquire(part(100, 300), Access::all));
  EXPECT_EQ(current_context(), nullptr);
  EXPECT_NE(held.key().device_pointer, 0U);
  EXPECT_EQ(must(cache.acquire(part(150, 10), Access::all)).key().host, held.key().host);
  EXPECT_EQ(register_own(part(100, 300)), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
  EXPECT_EQ(register_own(part(400, 300)), CUDA_SUCCESS) << "a neighbour in the same page";
  held.reset();
  EXPECT_EQ(register_own(part(100, 300)), CUDA_SUCCESS);
}

TEST_F(CudaHost, KeepsIdleEntriesOfAPoolOnRequestUntilTheyAreFlushed) {
  HostCache cache = make_host_cache({.keep_idle = true});
  ASSERT_OK(cache.acquire(part(100, 300), Access::all));
  EXPECT_TRUE(cache.find(part(100, 300), Access::all));
  EXPECT_EQ(register_own(part(100, 300)), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
  cache.evict();
  EXPECT_EQ(register_own(part(100, 300)), CUDA_SUCCESS);
}

// The application's own copies would use a registration that outlived its pages.
TEST_F(CudaHost, NoIdleEntryOutlivesItsMemory) {
  HostCache cache = make_host_cache({.keep_idle = true});
  ASSERT_OK(cache.acquire(heap, Access::all));
  EXPECT_EQ(register_own(heap), CUDA_SUCCESS);

  const Buffer pooled = part(0, 100);
  ASSERT_OK(cache.acquire(pooled, Access::all));
  const std::size_t before = on_double() ? cuda_double::calls("cuMemHostUnregister") : 0;
  pool.reset();
  EXPECT_ON_DOUBLE(cuda_double::calls("cuMemHostUnregister") == before + 1);
}

TEST_F(CudaHost, WorksAfterAResetAndLeavesTheApplicationsRegistrationAlone) {
  HostCache cache = make_host_cache();
  auto held = must(cache.acquire(heap, Access::all));
  CU(cuDevicePrimaryCtxReset(0));
  EXPECT_OK(cache.acquire(part(0, 100), Access::all));
  use_gpu();
  CU(cuMemHostRegister(heap.data(), heap.size(), 0));
  held.reset();
  EXPECT_EQ(cuMemHostUnregister(heap.data()), CUDA_SUCCESS);
}

TEST_F(CudaHost, AnOverlapReplacesAnIdleEntryAndIsBusyForAHeldOne) {
  HostCache cache = make_host_cache({.keep_idle = true});
  ASSERT_OK(cache.acquire(part(0, 5000), Access::all));
  const auto held = must(cache.acquire(part(4000, 5000), Access::all));
  EXPECT_FAILS(cache.acquire(part(8000, 5000), Access::all), Errc::busy);
  EXPECT_OK(cache.acquire(part(9000, 5000), Access::all));
  EXPECT_FALSE(held.stale());
}

TEST_F(CudaHost, EvictsWhenTheDriverIsOutOfMemory) {
  NEEDS_DOUBLE();
  HostCache cache = make_host_cache({.keep_idle = true});
  ASSERT_OK(cache.acquire(part(0, 100), Access::all));
  cuda_double::fail("cuMemHostRegister_v2", CUDA_ERROR_OUT_OF_MEMORY, 1);
  ASSERT_OK(cache.acquire(part(10000, 100), Access::all));
  EXPECT_EQ(register_own(part(0, 100)), CUDA_SUCCESS);
}

TEST_F(CudaHost, TriesTheReadOnlyFlagOnlyForReading) {
  NEEDS_DOUBLE();
  HostCache cache = make_host_cache();
  cuda_double::fail("cuMemHostRegister_v2", CUDA_ERROR_INVALID_VALUE, 1);
  EXPECT_OK(cache.acquire(heap, Access::remote_read));
  cuda_double::fail("cuMemHostRegister_v2", CUDA_ERROR_INVALID_VALUE, 1);
  EXPECT_FAILS(cache.acquire(heap, Access::local_write), Errc::invalid, "cuMemHostRegister");
}

TEST_F(CudaHost, RefusesGpuMemoryAndAMissingGpu) {
  use_gpu();
  EXPECT_FAILS(make_host_cache().acquire(allocate(MiB), Access::all), Errc::invalid, "host");
  EXPECT_FAILS(CudaHostRegistrar::create({.device = 99}), Errc::unsupported, "GPU 99");
}

// One of everything that calls the driver when it ends.
struct Everything {
  explicit Everything(Wire address, const ExportedBuffer& lent)
      : peer{must(endpoint.connect(address))},
        view{must(peer.map(lent.handle(), Access::remote_read))},
        own{must(endpoint.share(pool.extent(), Access::remote_read, {.after = Stream{}}))},
        held{must(cache.acquire(heap, Access::all))} {}

  std::vector<std::byte> heap = std::vector<std::byte>(100);
  HostCache cache = make_host_cache();
  Pool pool = must(Pool::create({.size = MiB, .memory = Memory::cuda}));
  Endpoint endpoint = must(Endpoint::create());
  Peer peer;
  View view;
  Export own;
  Registration<CudaHostRegistrar::Key> held;
};

TEST_F(Exit, MakesNoCallIntoTheDriver) {
  NEEDS_DOUBLE();
  Owner owner;
  const ExportedBuffer lent = owner.lend_pending(MiB, 1);
  owner.finish_pending();
  EXPECT_TRUE(in_child([&] {
    // Exit runs these backwards: the driver goes, and then the objects end.
    static std::optional<Everything> outlives_the_driver;
    std::atexit(cuda_double::unload);
    outlives_the_driver.emplace(owner.address(), lent);
    std::exit(0);
  }));
}

TEST_F(Exit, IsQuietWhenStaticObjectsEndAfterTheirContext) {
  Owner owner;
  const ExportedBuffer lent = owner.lend_new(MiB, 1);
  EXPECT_TRUE(in_child([&] {
    static const Everything ends_at_exit{owner.address(), lent};
    CU(cuDevicePrimaryCtxReset(0));
    std::exit(0);
  }));
}

}  // namespace
}  // namespace pinyard::test
