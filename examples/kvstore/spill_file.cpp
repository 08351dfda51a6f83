#include "spill_file.hpp"

#include <fcntl.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <system_error>
#include <tuple>
#include <vector>

namespace kvstore {
namespace {

using pinyard::Access;

void check(int error, const std::string& what) {
  if (error != 0) throw std::system_error{error, std::generic_category(), what};
}

}  // namespace

SpillFile::SpillFile(const char* folder, std::size_t slots, pinyard::Buffer pool)
    : file_{::open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600)} {
  check(file_ < 0 ? errno : ::posix_fallocate(file_, 0, static_cast<off_t>(slots * page_size)),
        std::string{"cannot make a file in "} + folder);
  ::fcntl(file_, F_SETFL, O_DIRECT);  // where the file system has it
  check(-io_uring_queue_init(depth, &ring_, 0), "cannot set up io_uring");
  cache_ = pinyard::make_cache(pinyard::UringRegistrar::create(ring_).value()).value();
  // Then every page is a hit. If `ulimit -l` is too low for that, the cache pins page by page.
  std::ignore = cache_.acquire(pool, Access::local_write, {.keep = pinyard::Keep::persistent});
}

void SpillFile::run(Direction direction, std::span<const Transfer> transfers) noexcept try {
  for (std::size_t done = 0; done < transfers.size(); done += depth) {
    run_batch(direction,
              transfers.subspan(done, std::min<std::size_t>(depth, transfers.size() - done)));
  }
} catch (const std::exception& failure) {
  std::fprintf(stderr, "kvstore-server: %s\n", failure.what());
  std::_Exit(1);
}

void SpillFile::run_batch(Direction direction, std::span<const Transfer> transfers) {
  std::vector<pinyard::Registration<int>> held;  // until the completions have arrived
  for (const auto& [page, slot] : transfers) {
    const int index = held.emplace_back(cache_.acquire(page, Access::local_write).value()).key();
    io_uring_sqe* request = io_uring_get_sqe(&ring_);
    void* bytes = page.writable_bytes().data();
    if (direction == Direction::write) {
      io_uring_prep_write_fixed(request, file_, bytes, page_size, slot * page_size, index);
    } else {
      io_uring_prep_read_fixed(request, file_, bytes, page_size, slot * page_size, index);
    }
  }
  for (std::size_t left = transfers.size(); left > 0;) {
    const int status = io_uring_submit_and_wait(&ring_, 1);
    if (status < 0 && status != -EINTR) check(-status, "io_uring_enter");
    for (io_uring_cqe* done = nullptr; io_uring_peek_cqe(&ring_, &done) == 0; --left) {
      if (done->res != page_size) check(done->res < 0 ? -done->res : EIO, "the spill file failed");
      io_uring_cqe_seen(&ring_, done);
    }
  }
}

}  // namespace kvstore
