// Numbers the live threads. A thread that exits passes its seat on, and with it its lane in every
// store and the holds that are still in them, so threads that come and go leave nothing behind.
#pragma once

#include <cstdint>

namespace pinyard::ranges {

std::uint32_t current_seat() noexcept;  // 0 if this thread has none
std::uint32_t take_seat() noexcept;     // 0 if all are taken

}  // namespace pinyard::ranges
