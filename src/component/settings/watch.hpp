#pragma once

#include "component/setting.hpp"

namespace pinyard::settings {

inline constexpr List of_watch = {};

}  // namespace pinyard::settings
