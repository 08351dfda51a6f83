#include <fcntl.h>
#include <liburing.h>

#include "base/lifetime.hpp"
#include "c/handles.hpp"
#include "os/descriptor.hpp"
#include "support/results.hpp"
#include "support/uring.hpp"

namespace pinyard::test {
namespace {

TEST(CUring, TheKeyServesAFixedRead) {
  SKIP_WITHOUT_IO_URING();
  io_uring ring{};
  ASSERT_EQ(io_uring_queue_init(2, &ring, 0), 0);
  const AtScopeEnd end_ring{[&] { io_uring_queue_exit(&ring); }};
  std::string bytes(4096, 'x');
  CCache cache;
  CRegistration held;
  ASSERT_C_OK(pinyard_cache_create_uring(&ring, 0, nullptr, cache.out()));
  ASSERT_C_OK(pinyard_cache_acquire(cache, bytes.data(), bytes.size(), PINYARD_ACCESS_LOCAL_WRITE,
                                    nullptr, held.out(), nullptr));

  const os::Descriptor program = must(os::open_file("/proc/self/exe", O_RDONLY));
  io_uring_prep_read_fixed(io_uring_get_sqe(&ring), program.get(), bytes.data(), 4, 0,
                           key_of<int>(held));
  io_uring_cqe* done = nullptr;
  ASSERT_EQ(io_uring_submit(&ring), 1);
  ASSERT_EQ(io_uring_wait_cqe(&ring, &done), 0);
  EXPECT_EQ(bytes.substr(0, 5), "\177ELFx");

  held.reset();
  EXPECT_C_OK(pinyard_cache_close(cache));
}

}  // namespace
}  // namespace pinyard::test
