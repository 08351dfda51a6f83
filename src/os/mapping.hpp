#pragma once

#include <sys/mman.h>

#include <atomic>
#include <cstddef>
#include <utility>

#include "base/range.hpp"

namespace pinyard::os {

std::size_t ask_page_size() noexcept;

// Inline, since memory hooks and cache misses ask, and libc's answer costs two calls.
inline std::size_t page_size() noexcept {
  static constinit std::atomic<std::size_t> known{0};
  if (known.load(std::memory_order_relaxed) == 0) [[unlikely]] {
    known.store(ask_page_size(), std::memory_order_relaxed);
  }
  return known.load(std::memory_order_relaxed);
}

struct MapRequest {
  std::size_t size = 0;
  int fd = -1;  // -1: private zeroes; otherwise the file, shared
  std::size_t offset = 0;
  std::size_t alignment = 0;  // of the address; 0: a page
  int protection = PROT_READ | PROT_WRITE;
  int flags = 0;       // added to mmap's
  bool table = false;  // a large table of ours: left out of core dumps, as every file is
};

// The setting core_dump.full. It applies to what is mapped afterwards.
void set_full_core_dumps(bool full) noexcept;

// Leaves the whole pages of a range out of core dumps, for as long as they are mapped. Dumping
// shared memory would make every page of it resident, and write it all.
void leave_out_of_core_dumps(Range range) noexcept;

// Owns a range of the address space.
class Mapping {
 public:
  static Result<Mapping> create(const MapRequest& request) noexcept;

  Mapping() noexcept = default;
  Mapping(Mapping&& other) noexcept : range_{other.release()} {}
  Mapping& operator=(Mapping other) noexcept {
    std::swap(range_, other.range_);
    return *this;
  }
  ~Mapping() { reset(); }

  explicit operator bool() const noexcept { return !range_.empty(); }
  std::byte* data() const noexcept { return static_cast<std::byte*>(range_.pointer()); }
  std::size_t size() const noexcept { return range_.size(); }  // whole pages
  Range range() const noexcept { return range_; }

  Range release() noexcept { return std::exchange(range_, {}); }
  void reset() noexcept;

 private:
  explicit Mapping(Range range) noexcept : range_{range} {}

  Range range_;
};

// Maps a memfd that a peer sent. corrupt unless it has `size` bytes and can never shrink, so that
// no access raises SIGBUS.
Result<Mapping> map_sealed(int file, std::size_t size, int protection) noexcept;

}  // namespace pinyard::os
