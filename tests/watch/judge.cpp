#include "watch/judge.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <pinyard/registrars/uring.hpp>

#include "os/descriptor.hpp"
#include "support/pattern.hpp"
#include "support/results.hpp"

namespace pinyard::test {
namespace {

bool kernel_refuses(Bytes memory) {
  io_uring ring{};
  if (io_uring_queue_init(1, &ring, 0) != 0) return false;
  const iovec buffer{memory.data(), memory.size()};
  const int status = io_uring_register_buffers(&ring, &buffer, 1);
  io_uring_queue_exit(&ring);
  return status == -EOPNOTSUPP || status == -EINVAL;  // Linux 6.1: a file; a mix of files
}

class UringJudge final : public JudgeWithCache<UringRegistrar::Key> {
 public:
  explicit UringJudge(Watch mode) {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0 || io_uring_queue_init(2, &ring_, 0) != 0) {
      throw std::runtime_error("cannot set up io_uring");
    }
    out_of_pipe_ = os::Descriptor{ends[0]};
    into_pipe_ = os::Descriptor{ends[1]};
    cache_ = must(make_cache(must(UringRegistrar::create(ring_, 64)), {.watch = mode}));
  }
  ~UringJudge() override {
    cache_.reset();
    io_uring_queue_exit(&ring_);
  }

 private:
  void exchange(Bytes memory, Bytes seen, Bytes news) override {
    auto acquired = cache_.acquire(memory, Access::all);
    if (!acquired && kernel_refuses(memory)) {
      throw Unavailable{"this kernel's io_uring refuses such memory"};
    }
    const auto pinned = must(std::move(acquired));
    const auto size = static_cast<unsigned>(memory.size());
    io_uring_prep_write_fixed(io_uring_get_sqe(&ring_), into_pipe_.get(), memory.data(), size, 0,
                              pinned.key());
    ASSERT_EQ(complete(), std::ssize(memory));
    ASSERT_EQ(read(out_of_pipe_.get(), seen.data(), size), std::ssize(memory));
    ASSERT_EQ(write(into_pipe_.get(), news.data(), size), std::ssize(memory));
    io_uring_prep_read_fixed(io_uring_get_sqe(&ring_), out_of_pipe_.get(), memory.data(), size, 0,
                             pinned.key());
    ASSERT_EQ(complete(), std::ssize(memory));
  }

  int complete() {
    io_uring_cqe* completion = nullptr;
    if (io_uring_submit(&ring_) != 1 || io_uring_wait_cqe(&ring_, &completion) != 0) return -1;
    const int result = completion->res;
    io_uring_cqe_seen(&ring_, completion);
    return result;
  }

  io_uring ring_{};
  os::Descriptor into_pipe_;
  os::Descriptor out_of_pipe_;
};

}  // namespace

bool Judge::agrees_on(Bytes memory) {
  // Not on the heap, whose layout some routes depend on.
  std::array<std::byte, largest> seen;
  std::array<std::byte, largest> news;
  memory = memory.first(std::min(memory.size(), largest));
  const std::uint64_t by_processor = ++seed_;
  const std::uint64_t by_device = ++seed_;
  fill_pattern(memory, by_processor);
  fill_pattern(Bytes{news}.first(memory.size()), by_device);
  exchange(memory, seen, news);
  return has_pattern(Bytes{seen}.first(memory.size()), by_processor) &&
         has_pattern(memory, by_device);
}

std::unique_ptr<Judge> make_uring_judge(Watch mode) { return std::make_unique<UringJudge>(mode); }

}  // namespace pinyard::test
