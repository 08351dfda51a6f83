// Making sure that a mapped file has a page for every touch.
#pragma once

#include <cstddef>

#include <pinyard/result.hpp>

#include "base/range.hpp"

namespace pinyard::pool {

struct FileSystem {
  std::size_t page_size;
  bool in_memory;  // tmpfs or hugetlbfs
};

FileSystem file_system_of(int file) noexcept;

// Allocates the first `size` bytes; exhausted, with the size needed and the size free.
Result<void> reserve_space(int file, std::size_t size);

std::size_t resident_bytes(Range pages) noexcept;

// Under vm.overcommit_memory=2 a touch of shared memory can fail like one of a full tmpfs.
bool memory_is_accounted_strictly();

}  // namespace pinyard::pool
