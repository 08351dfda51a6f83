#pragma once

#include "settings/setting.hpp"

namespace pinyard::settings {

inline constinit Flag cache_print_stats{{
    .key = "cache.print_stats",
    .initial = "false",
    .help = "Log each cache's statistics when it closes, whatever the log level.",
}};

inline constinit Bytes cache_max_bytes{{
    .key = "cache.max_bytes",
    .initial = "0",
    .help = "A cache made without max_bytes evicts above this much host memory. 0 means half of "
            "the machine, or 7/8 of RLIMIT_MEMLOCK where that is less and applies.",
}};

inline constinit Number cache_max_entries{{
    .key = "cache.max_entries",
    .initial = "131072",
    .min = 1,
    .help = "A cache made without max_entries evicts above this many entries.",
}};

inline constinit Flag cache_evict_on_fork{{
    .key = "cache.evict_on_fork",
    .initial = "true",
    .help = "Deregister idle entries before fork(), because some drivers keep registered pages "
            "from the child.",
}};

inline constexpr List of_cache = {&cache_max_bytes, &cache_max_entries, &cache_evict_on_fork,
                                  &cache_print_stats};

}  // namespace pinyard::settings
