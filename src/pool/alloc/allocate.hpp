// Allocating, where the inlined fast path does not serve.
#pragma once

#include <chrono>
#include <cstddef>

#include "pool/alloc/core.hpp"

namespace pinyard::pool {

// `cache` is this thread's, or null; with one, the caller has a handle of the pool.
Result<detail::Allocation> allocate(Core& core, LocalCache* cache, std::size_t size,
                                    std::size_t alignment) noexcept;

// Sleeps until there is room. The caller has a handle of the pool.
Result<detail::Allocation> allocate_within(Core& core, std::size_t size, std::size_t alignment,
                                           std::chrono::nanoseconds wait) noexcept;

}  // namespace pinyard::pool
