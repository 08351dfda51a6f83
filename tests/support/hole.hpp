#pragma once

#include <sys/mman.h>

#include <stdexcept>

#include <pinyard/buffer.hpp>

#include "base/arithmetic.hpp"
#include "os/mapping.hpp"

namespace pinyard::test {

// Three pages, the middle one unmapped, for the life of the process. They lie far below where the
// kernel places mappings, since a sanitizer's next page would fill a hole there.
inline Buffer pages_with_a_hole() {
  const std::size_t step = os::page_size();
  void* first = ::mmap(reinterpret_cast<void*>(GiB), 3 * step, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (first == MAP_FAILED || ::munmap(static_cast<char*>(first) + step, step) != 0) {
    throw std::runtime_error{"cannot map pages with a hole"};
  }
  return {first, 3 * step};
}

}  // namespace pinyard::test
