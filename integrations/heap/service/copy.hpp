#pragma once

#include <cstddef>

namespace pinyard::heap::service {

// For bytes that another core has just written.
void copy_between_heaps(std::byte* to, const std::byte* from, std::size_t size) noexcept;

}  // namespace pinyard::heap::service
