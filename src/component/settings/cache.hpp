#pragma once

#include "component/setting.hpp"

namespace pinyard::settings {

inline constinit Flag cache_print_stats{{
    .key = "cache.print_stats",
    .initial = "false",
    .help = "Log each cache's statistics when it closes, whatever the log level.",
}};

inline constexpr List of_cache = {&cache_print_stats};

}  // namespace pinyard::settings
