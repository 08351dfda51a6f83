// Copies to and from a device's window. They touch only the bytes asked for, with naturally
// aligned accesses of at most 8 bytes, and are complete, write-combining or not, on return.
#pragma once

#include <cstddef>
#include <cstdint>

namespace pinyard {

void copy_to_window(std::uintptr_t window, const void* from, std::size_t size) noexcept;
void copy_from_window(void* to, std::uintptr_t window, std::size_t size) noexcept;
// As memmove: the two may overlap.
void copy_between_windows(std::uintptr_t to, std::uintptr_t from, std::size_t size) noexcept;

}  // namespace pinyard
