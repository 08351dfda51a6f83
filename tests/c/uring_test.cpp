#include <fcntl.h>
#include <liburing.h>

#include <cstring>

#include "c/handles.hpp"
#include "os/descriptor.hpp"
#include "support/results.hpp"
#include "support/uring.hpp"

namespace pinyard::test {
namespace {

class CUring : public testing::Test {
 protected:
  void SetUp() override {
    SKIP_WITHOUT_IO_URING();
    status_ = io_uring_queue_init(2, &ring, 0);
    ASSERT_EQ(status_, 0);
  }
  void TearDown() override {
    if (status_ == 0) io_uring_queue_exit(&ring);
  }

  void expect_fixed_read(const CCache& cache, char* bytes) {
    std::memset(bytes, 'x', 4096);
    CRegistration held;
    ASSERT_C_OK(pinyard_cache_acquire(cache, bytes, 4096, PINYARD_ACCESS_LOCAL_WRITE, nullptr,
                                      held.out(), nullptr));
    const os::Descriptor program = must(os::open_file("/proc/self/exe", O_RDONLY));
    io_uring_prep_read_fixed(io_uring_get_sqe(&ring), program.get(), bytes, 4, 0,
                             key_of<int>(held));
    io_uring_cqe* done = nullptr;
    ASSERT_EQ(io_uring_submit(&ring), 1);
    ASSERT_EQ(io_uring_wait_cqe(&ring, &done), 0);
    EXPECT_EQ(std::string(bytes, 5), "\177ELFx");
  }

  io_uring ring{};

 private:
  int status_ = -1;
};

TEST_F(CUring, TheKeyServesAFixedRead) {
  std::string bytes(4096, 'x');
  CCache cache;
  ASSERT_C_OK(pinyard_cache_create_uring(&ring, 0, nullptr, cache.out()));
  expect_fixed_read(cache, bytes.data());
  EXPECT_C_OK(pinyard_cache_close(cache));
}

TEST_F(CUring, ARingStartsWithSharedPools) {
  CPool pool;
  CCache cache;
  ASSERT_C_OK(pinyard_pool_from_hints("size=1M", pool.out()));
  pinyard_pool* const pools[] = {pool, nullptr};
  pinyard_uring_buffers* buffers = nullptr;
  EXPECT_C_FAILS(pinyard_cache_create_uring_shared(&ring, buffers, nullptr, cache.out()),
                 PINYARD_INVALID, "empty");
  const pinyard_status status = pinyard_uring_buffers_create(pools, 1, 8, &buffers);
  if (!io_uring_clones_buffers()) {
    EXPECT_EQ(status, PINYARD_UNSUPPORTED);
    GTEST_SKIP() << "this kernel cannot clone buffers";
  }
  ASSERT_C_OK(status);
  ASSERT_C_OK(pinyard_cache_create_uring_shared(&ring, buffers, nullptr, cache.out()));
  pinyard_uring_buffers_destroy(buffers);
  expect_fixed_read(cache, reinterpret_cast<char*>(pinyard_pool_extent(pool).address));
  EXPECT_C_FAILS(pinyard_uring_buffers_create(pools, 2, 8, &buffers), PINYARD_INVALID, "empty");
}

}  // namespace
}  // namespace pinyard::test
