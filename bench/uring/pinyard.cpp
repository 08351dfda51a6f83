// Each read acquires its buffer from the ring's cache, and holds it until it has completed.
#include <array>

#include <pinyard/registrars/uring.hpp>

#include "uring/direct_reads.hpp"

namespace {

class ThroughCache {
 public:
  ThroughCache(io_uring& ring, char* /*memory*/)
      : cache_{pinyard::make_cache(pinyard::UringRegistrar::create(ring).value()).value()} {}

  void prepare(io_uring_sqe* entry, int file, char* to, std::size_t offset, unsigned index) {
    held_[index] = cache_.acquire({to, bench::read_size}, pinyard::Access::local_write).value();
    io_uring_prep_read_fixed(entry, file, to, bench::read_size, offset, held_[index].key());
  }

  void done(unsigned index) { held_[index].reset(); }

 private:
  pinyard::Cache<int> cache_;
  std::array<pinyard::Registration<int>, bench::queue_depth> held_;
};

const bool added = bench::add_direct_reads<ThroughCache>();

}  // namespace
