// Which call the verbs registrar makes for GPU memory. libibverbs is a double here too: these tests
// say nothing about an adapter.
#include "cuda/gpu.hpp"

#if __has_include(<infiniband/verbs.h>)

#include <fcntl.h>

#include <pinyard/registrars/verbs.hpp>

#include "support/usage.hpp"

namespace {

struct VerbsCalls {
  ibv_mr region = {};
  std::uint64_t offset = 0;
  std::uint64_t iova = 0;
  int by_descriptor = 0;
  int by_address = 0;
  int windows = 1000;  // how many more dma-bufs fit into BAR1
  int refusal = 0;     // an errno for every dma-buf
} verbs_calls;

}  // namespace

ibv_mr* ibv_reg_dmabuf_mr(ibv_pd*, uint64_t offset, size_t length, uint64_t iova, int fd, int) {
  if (::fcntl(fd, F_GETFD) != FD_CLOEXEC) return nullptr;
  errno = verbs_calls.windows == 0 ? ENOMEM : verbs_calls.refusal;
  if (errno != 0) return nullptr;
  --verbs_calls.windows;
  ++verbs_calls.by_descriptor;
  verbs_calls.offset = offset;
  verbs_calls.iova = iova;
  verbs_calls.region.length = length;
  return &verbs_calls.region;
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd*, void*, size_t, uint64_t, unsigned) {
  ++verbs_calls.by_address;
  return &verbs_calls.region;
}

int ibv_dereg_mr(ibv_mr*) {
  ++verbs_calls.windows;
  return 0;
}

int ibv_query_device(ibv_context*, ibv_device_attr*) { return EOPNOTSUPP; }

namespace pinyard::test {
namespace {

class GpuVerbs : public GpuTest {
 protected:
  ibv_pd domain = {};
  Cache<VerbsRegistrar::Key> cache = must(make_cache(VerbsRegistrar{&domain}));
};

TEST_F(GpuVerbs, UsesADmaBufWhereTheDriverOffersOne) {
  use_gpu();
  int offered = 0;
  CU(cuDeviceGetAttribute(&offered, CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED, 0));
  if (offered == 0) GTEST_SKIP() << "this GPU has no dma-buf";
  allocate(512);
  const Buffer off_the_page = allocate(1024);
  const std::size_t descriptors = descriptor_count();
  ASSERT_OK(cache.acquire(off_the_page, Access::all));
  EXPECT_EQ(verbs_calls.by_descriptor, 1);
  EXPECT_EQ(verbs_calls.by_address, 0);
  EXPECT_EQ(verbs_calls.iova, off_the_page.address());
  EXPECT_EQ(verbs_calls.offset, off_the_page.address() % static_cast<unsigned>(::getpagesize()));
  EXPECT_EQ(verbs_calls.region.length, 1024U);
  EXPECT_ON_DOUBLE(descriptor_count() == descriptors);
}

TEST_F(GpuVerbs, RegistersTheAddressWhereItDoesNot) {
  NEEDS_DOUBLE();
  use_gpu(1);
  ASSERT_OK(cache.acquire(allocate(MiB), Access::all));
  EXPECT_EQ(verbs_calls.by_descriptor, 0);
  EXPECT_EQ(verbs_calls.by_address, 1);
}

TEST_F(GpuVerbs, RegistersTheAddressWhereTheAdapterTakesNoDmaBuf) {
  use_gpu();
  verbs_calls.refusal = EOPNOTSUPP;
  ASSERT_OK(cache.acquire(allocate(MiB), Access::all));
  EXPECT_EQ(verbs_calls.by_address, 1);
}

TEST_F(GpuVerbs, EvictsWhenBar1IsFullAndThenNamesIt) {
  NEEDS_DOUBLE();
  use_gpu();
  verbs_calls.windows = 1;
  ASSERT_OK(cache.acquire(allocate(MiB), Access::all));
  const auto held = must(cache.acquire(allocate(MiB), Access::all));
  EXPECT_EQ(cache.stats().evictions, 1U);
  EXPECT_FAILS(cache.acquire(allocate(MiB), Access::all), Errc::exhausted, "BAR1");
  EXPECT_EQ(verbs_calls.by_address, 0);
}

}  // namespace
}  // namespace pinyard::test

#else

TEST(GpuVerbs, UsesADmaBufWhereTheDriverOffersOne) {
  GTEST_SKIP() << "the headers of libibverbs were not found";
}

#endif
