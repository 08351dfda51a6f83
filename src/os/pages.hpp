// The sizes of huge pages, faulting pages in, and how many may be pinned.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/arithmetic.hpp"
#include "base/range.hpp"
#include "os/mapping.hpp"

namespace pinyard::os {

// A transparent huge page, which is what one page table maps: 2 MiB where pages are 4 KiB, 32 MiB
// where they are 16 KiB, and 512 MiB where they are 64 KiB.
inline std::size_t huge_page_size() noexcept {
  return page_size() / sizeof(std::uint64_t) * page_size();
}

// Bounds on the page sizes of hugetlb, under any kernel of this architecture.
#if defined(__x86_64__)
inline constexpr std::size_t smallest_hugetlb_page = 2 * MiB;
inline constexpr std::size_t largest_hugetlb_page = GiB;
#else
inline constexpr std::size_t smallest_hugetlb_page = 64 * KiB;
inline constexpr std::size_t largest_hugetlb_page = 16 * GiB;
#endif

std::size_t memlock_limit() noexcept;
bool memlock_limit_applies() noexcept;

// Half of the machine, and short of RLIMIT_MEMLOCK, which the application's queues need too.
std::size_t pinnable_bytes() noexcept;

// Faults whole pages in, for reading or writing, and changes no byte. Returns 0 or an errno: EFAULT
// or ENOMEM where a touch would have raised a signal. Before Linux 5.14 it costs a system call for
// each `step`, which is the mapping's page size.
[[nodiscard]] int populate(Range pages, bool writable, std::size_t step = page_size()) noexcept;

// Backs whole huge pages of a shared mapping with such pages, even where shmem_enabled is "never".
// That makes them resident. False if the kernel cannot.
[[nodiscard]] bool collapse_shared(Range pages) noexcept;

}  // namespace pinyard::os
