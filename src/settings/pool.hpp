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

inline constinit Number pool_margin_ms{{
    .key = "pool.margin_ms",
    .initial = "1000",
    .max = 600000,
    .help =
        "For how many milliseconds at most a dead member's blocks are kept from reuse, since its "
        "direct reads may still land in them. 0 is safe only if no member uses io_uring.",
}};

inline constexpr List of_pool = {&pool_socket, &pool_spin_us, &pool_margin_ms};

}  // namespace pinyard::settings
