// Reads a file that is in the page cache into an io_uring fixed buffer.
#pragma once

#include <fcntl.h>
#include <liburing.h>
#include <unistd.h>

#include <stdexcept>

#include "watch/cases.hpp"

namespace bench {

class PinnedRead {
 public:
  explicit PinnedRead(std::size_t size) : size_{static_cast<unsigned>(size)}, buffer_{size} {
    buffer_.touch();
    if (write(file_, buffer_.data(), size) != size_ || io_uring_queue_init(2, &ring_, 0) != 0) {
      throw std::runtime_error("cannot set up the file and the ring");
    }
  }
  PinnedRead(const PinnedRead&) = delete;
  PinnedRead& operator=(const PinnedRead&) = delete;
  ~PinnedRead() {
    io_uring_queue_exit(&ring_);
    close(file_);
  }

  io_uring& ring() { return ring_; }
  iovec buffer() const { return {buffer_.data(), size_}; }

  void read_into(int slot) {
    io_uring_prep_read_fixed(io_uring_get_sqe(&ring_), file_, buffer_.data(), size_, 0, slot);
    io_uring_cqe* done = nullptr;
    if (io_uring_submit_and_wait(&ring_, 1) != 1 || io_uring_wait_cqe(&ring_, &done) != 0 ||
        done->res != static_cast<int>(size_)) {
      throw std::runtime_error("the read failed");
    }
    io_uring_cqe_seen(&ring_, done);
  }

 private:
  unsigned size_;
  Mapped buffer_;
  int file_ = open("/var/tmp", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
  io_uring ring_{};
};

}  // namespace bench
