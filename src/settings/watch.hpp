#pragma once

#include "settings/setting.hpp"

namespace pinyard::settings {

inline constinit Flag watch_hooks{{
    .key = "watch.hooks",
    .initial = "true",
    .help = "Whether the watcher may patch libc's memory functions. Without them each hit asks the "
            "kernel. Set it before the first cache is made.",
}};

inline constinit Flag watch_userfaultfd{{
    .key = "watch.userfaultfd",
    .initial = "true",
    .help = "Whether the watcher may use userfaultfd. Without it, system calls that bypass libc go "
            "unseen, so `Watch::automatic` caches only pools. Read when the watcher starts.",
}};

inline constinit Flag watch_trust_libc{{
    .key = "watch.trust_libc",
    .initial = "false",
    .help = "Vouches that every memory call of the process goes through libc, so that "
            "`Watch::automatic` acts as `Watch::hooks`. Read when the watcher starts.",
}};

inline constinit Number watch_max_mappings{{
    .key = "watch.max_mappings",
    .initial = "0",
    .max = 1U << 31,
    .help = "A watched mapping cannot merge with its neighbours, so in a process with this many "
            "mappings no further one below 16 MiB is watched. 0 means half of `vm.max_map_count`.",
}};

inline constexpr List of_watch = {&watch_hooks, &watch_userfaultfd, &watch_trust_libc,
                                  &watch_max_mappings};

}  // namespace pinyard::settings
