#pragma once

#include <memory_resource>

namespace pinyard::os {

// Memory for a table that only grows, and is freed as a whole. Once it is large, it comes from
// mappings of its own, which core dumps leave out. One thread at a time.
class TableMemory final : public std::pmr::monotonic_buffer_resource {
 public:
  TableMemory() noexcept;
};

}  // namespace pinyard::os
