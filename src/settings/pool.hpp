#pragma once

#include "settings/setting.hpp"

namespace pinyard::settings {

inline constinit Flag pool_socket{{
    .key = "pool.socket",
    .initial = "true",
    .help =
        "Whether a member of an anonymous shared pool keeps a thread and a socket to let others "
        "attach. Without them, attaching needs the `/proc` entry of the descriptor's author.",
}};

inline constinit Number pool_spin_us{{
    .key = "pool.spin_us",
    .initial = "50",
    .max = 10000,
    .help =
        "For how many microseconds at most `send` and `receive` spin before they sleep. They do "
        "not where spinning has been in vain.",
}};

inline constexpr List of_pool = {&pool_socket, &pool_spin_us};

}  // namespace pinyard::settings
