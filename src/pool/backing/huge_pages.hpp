// Explicit huge pages, which an administrator has set aside, and the setting for transparent ones.
#pragma once

#include <bit>
#include <cstddef>
#include <string>

#include "base/range.hpp"

namespace pinyard::pool {

// The bits by which mmap() and memfd_create() name a page size.
constexpr int huge_page_flags(std::size_t page_size) noexcept {
  return static_cast<int>(static_cast<unsigned>(std::countr_zero(page_size)) << 26);
}

Result<void> check_huge_page_size(std::size_t page_size);

// Takes every page now. mmap() reserves pages on no node in particular, and ignores a cgroup's
// limit, so a later touch could end in SIGBUS.
Result<void> populate_huge_pages(Range range, std::size_t page_size, int node);

Error too_few_huge_pages(std::size_t size, std::size_t page_size, int node);

// The choice in transparent_hugepage/shmem_enabled, such as "never". Empty if it cannot be read.
std::string shmem_enabled();

// Whether a page fault in a memfd that is advised so gets a transparent huge page.
bool shared_faults_get_huge_pages() noexcept;

}  // namespace pinyard::pool
