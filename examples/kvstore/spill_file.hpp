// A nameless file of pages, read and written through io_uring's fixed buffers.
#pragma once

#include <span>

#include <pinyard/cache.hpp>
#include <pinyard/registrars/uring.hpp>

#include "protocol.hpp"

namespace kvstore {

// One thread at a time. It lasts as long as the process.
class SpillFile {
 public:
  static constexpr unsigned depth = 64;

  enum class Direction { write, read };
  struct Transfer {
    pinyard::Buffer page;
    std::size_t slot;
  };

  // Every page that is transferred lies in `pool`.
  SpillFile(const char* folder, std::size_t slots, pinyard::Buffer pool);
  SpillFile(const SpillFile&) = delete;

  // A failure ends the process: the store would no longer know what its pages hold.
  void run(Direction direction, std::span<const Transfer> transfers) noexcept;

 private:
  void run_batch(Direction direction, std::span<const Transfer> transfers);

  int file_;
  io_uring ring_{};
  pinyard::Cache<int> cache_;
};

}  // namespace kvstore
