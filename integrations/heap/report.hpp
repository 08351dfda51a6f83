// The line that heap.print_stats prints at exit.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

namespace pinyard::heap {

enum class Way { shared_heap, ordinary_heap, mapping, relay, kernel, snapshot };

extern constinit bool counting;
extern constinit std::array<std::atomic<std::uint64_t>, 6> counts;

inline void count(Way way, std::size_t bytes) noexcept {
  if (counting) counts[static_cast<std::size_t>(way)] += bytes;
}

void reset_counts() noexcept;

// One line on standard error, which is safe in a forked child.
void warn(const char* what, const char* detail = "") noexcept;

}  // namespace pinyard::heap
