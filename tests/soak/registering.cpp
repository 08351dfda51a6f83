// Buffers that are registered, filled by the kernel through their pins, and robbed of their pages.
#include <unistd.h>

#include <pinyard/cache.hpp>
#include <pinyard/registrars/mlock.hpp>
#include <pinyard/registrars/uring.hpp>

#include "base/arithmetic.hpp"
#include "os/descriptor.hpp"
#include "os/mapping.hpp"
#include "soak/activity.hpp"
#include "support/pattern.hpp"

namespace pinyard::test {
namespace {

constexpr std::size_t plot_size = 64 * KiB;

// Reads a file of a known pattern into whatever pages a slot has pinned.
class FixedReader {
 public:
  FixedReader() {
    std::vector<std::byte> bytes(2 * plot_size);
    fill_pattern(bytes, 0);
    require(::write(file_.get(), bytes.data(), bytes.size()) == std::ssize(bytes), "cannot write");
  }
  FixedReader(const FixedReader&) = delete;
  ~FixedReader() {
    if (open_) io_uring_queue_exit(&ring_);
  }

  explicit operator bool() const { return open_; }
  io_uring& ring() { return ring_; }

  void check(Buffer buffer, int slot, std::size_t offset) {
    const std::lock_guard lock{mutex_};
    io_uring_prep_read_fixed(io_uring_get_sqe(&ring_), file_.get(), buffer.writable_bytes().data(),
                             static_cast<unsigned>(buffer.size()), offset, slot);
    io_uring_submit(&ring_);
    io_uring_cqe* completion = nullptr;
    while (io_uring_wait_cqe(&ring_, &completion) == -EINTR) continue;
    require(completion->res == std::ssize(buffer.bytes()), "a fixed read failed");
    io_uring_cqe_seen(&ring_, completion);
    require(has_pattern(buffer.bytes(), 0, offset), "a registration names the wrong pages");
  }

 private:
  os::Descriptor file_ = os::sealed_memfd("source", 2 * plot_size).value();
  std::mutex mutex_;
  io_uring ring_{};
  bool open_ = io_uring_queue_init(2, &ring_, 0) == 0;
};

os::Mapping new_plot() { return os::Mapping::create({.size = plot_size}).value(); }

struct Caches {
  Caches() {
    locked_for_good = locks.acquire(lasting, Access::none, {.keep = Keep::persistent}).value();
    if (!reader) return;
    // The pins of killed processes count against the user for a while.
    auto registrar = UringRegistrar::create(reader.ring(), 16).value();
    pins = make_cache(std::move(registrar), {.max_bytes = 512 * KiB}).value();
    auto pinned = pins.acquire(lasting, Access::local_write);
    if (worked(pinned, {Errc::exhausted})) pinned_for_good = std::move(*pinned);
  }

  FixedReader reader;
  os::Mapping lasting_plot = new_plot();
  Buffer lasting{lasting_plot.data(), plot_size};
  Cache<int> pins;
  Cache<MlockRegistrar::Key> locks = make_cache(MlockRegistrar{}, {.max_entries = 8}).value();
  // These two show that the samples see pinned bytes at all.
  Registration<int> pinned_for_good;
  Registration<MlockRegistrar::Key> locked_for_good;
};

class Registering final : public Activity {
 public:
  Registering(const Process& process, std::shared_ptr<Caches> caches)
      : process_{process}, caches_{std::move(caches)} {}

  void step(Random& random) override {
    const std::size_t size = size_below(plot_size, random);
    if (random() % 8 == 0) {
      const auto block = process_.pool.allocate(size);
      if (worked(block, {Errc::exhausted})) read_into(block->buffer(), random);
      return;
    }
    os::Mapping& plot = plots_[random() % plots_.size()];
    if (!plot || random() % 8 == 0) replace_pages(plot, random);
    const Buffer buffer{plot.data() + random() % (plot_size - size), size};
    if (random() % 8 != 0) return read_into(buffer, random);
    const auto key = caches_->locks.acquire(buffer, Access::none).value().key();
    require(Range::of(key.address, key.size).contains(Range::of(buffer)), "a lock is too short");
    process_.tally.add(Count::locks);
  }

  void rest() override {
    plots_ = {};
    caches_->pins.evict();
    caches_->locks.evict();
    if (!caches_->pinned_for_good) return;
    caches_->reader.check(caches_->lasting, caches_->pinned_for_good.key(), ++rests_ % plot_size);
  }

 private:
  static void replace_pages(os::Mapping& plot, Random& random) {
    switch (plot ? random() % 3 : 0) {
      case 0:
        plot.reset();
        plot = new_plot();
        return;
      case 1: ::madvise(plot.data(), plot_size, MADV_DONTNEED); return;  // fails where it is locked
      default:
        require(::mmap(plot.data(), plot_size / 2, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == plot.data(),
                "cannot map");
    }
  }

  void read_into(Buffer buffer, Random& random) {
    if (!caches_->pins) return;
    constexpr std::array keeps{Keep::cached, Keep::cached, Keep::while_held, Keep::bypass};
    const auto held =
        caches_->pins.acquire(buffer, Access::local_write, {.keep = keeps[random() % 4]});
    if (!worked(held, {Errc::exhausted})) return;
    caches_->reader.check(buffer, held->key(), random() % plot_size);
    process_.tally.add(Count::fixed_reads);
  }

  Process process_;
  std::shared_ptr<Caches> caches_;
  std::array<os::Mapping, 4> plots_;
  std::size_t rests_ = 0;
};

}  // namespace

std::array<std::unique_ptr<Activity>, 2> make_registering(const Process& process) {
  const auto caches = std::make_shared<Caches>();
  return {std::make_unique<Registering>(process, caches),
          std::make_unique<Registering>(process, caches)};
}

bool can_use_io_uring() { return static_cast<bool>(FixedReader{}); }

}  // namespace pinyard::test
