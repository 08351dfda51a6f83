// Numbers the live threads. A thread that exits passes its index on, with its hazard slots in every
// store and the holds that are still in them, so threads that come and go leave nothing behind.
#pragma once

#include <cstdint>

namespace pinyard::ranges {

std::uint32_t current_thread_index() noexcept;  // 0 if this thread has none
std::uint32_t take_thread_index() noexcept;     // 0 if all are taken

}  // namespace pinyard::ranges
