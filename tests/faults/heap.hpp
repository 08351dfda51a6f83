// This program's malloc: glibc's, with an exact count, and subject to the current fault.
#pragma once

#include <cstddef>

namespace pinyard::test {

std::size_t live_heap_bytes() noexcept;  // as asked for

}  // namespace pinyard::test
