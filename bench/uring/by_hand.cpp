// Without pinyard: plain reads, or with FIXED, buffers that are registered once by hand.
#include <array>

#include "uring/direct_reads.hpp"

namespace {

struct ByHand {
  ByHand(io_uring& ring, char* memory) {
    std::array<iovec, bench::queue_depth> buffers{};
    for (std::size_t i = 0; i < buffers.size(); ++i) {
      buffers[i] = {memory + i * bench::read_size, bench::read_size};
    }
    if (FIXED && io_uring_register_buffers(&ring, buffers.data(), buffers.size()) != 0) {
      throw std::runtime_error("cannot register the buffers");
    }
  }

  static void prepare(io_uring_sqe* entry, int file, char* to, std::size_t offset, unsigned index) {
    if (FIXED) {
      io_uring_prep_read_fixed(entry, file, to, bench::read_size, offset, static_cast<int>(index));
    } else {
      io_uring_prep_read(entry, file, to, bench::read_size, offset);
    }
  }

  static void done(unsigned /*index*/) {}
};

const bool added = bench::add_direct_reads<ByHand>();

}  // namespace
