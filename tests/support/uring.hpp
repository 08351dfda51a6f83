#pragma once

#include <liburing.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

namespace pinyard::test {

// Whether the kernel allows io_uring, and has the sparse buffer tables of Linux 5.19.
inline bool io_uring_works() {
  io_uring ring{};
  if (io_uring_queue_init(2, &ring, 0) != 0) return false;
  const bool sparse = io_uring_register_buffers_sparse(&ring, 1) == 0;
  io_uring_queue_exit(&ring);
  return sparse;
}

// Whether it knows IORING_REGISTER_CLONE_BUFFERS, of Linux 6.12.
inline bool io_uring_clones_buffers() {
  io_uring ring{};
  if (io_uring_queue_init(2, &ring, 0) != 0) return false;
  const int source[8] = {-1};
  const bool known =
      syscall(SYS_io_uring_register, ring.ring_fd, 30, source, 1) < 0 && errno == EBADF;
  io_uring_queue_exit(&ring);
  return known;
}

}  // namespace pinyard::test

#define SKIP_WITHOUT_IO_URING() \
  if (!::pinyard::test::io_uring_works()) GTEST_SKIP() << "io_uring is denied or too old here"
