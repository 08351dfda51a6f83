// The options behind Pool::from_hints(), for plug-ins that make several pools from one text.
#pragma once

#include <string_view>

#include <pinyard/pool.hpp>

namespace pinyard::detail {

// The path and the name borrow from the text, of at most 8,192 bytes. Without a size hint, size is
// 0.
PINYARD_EXPORT Result<PoolOptions> parse_hints(std::string_view text) noexcept;

}  // namespace pinyard::detail
