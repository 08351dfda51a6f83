#pragma once

#include "component/setting.hpp"

namespace pinyard::settings {

inline constinit Flag pool_socket{{
    .key = "pool.socket",
    .initial = "true",
    .help =
        "Whether a member of an anonymous shared pool keeps a thread and a socket to let others "
        "attach. Without them, attaching needs the `/proc` entry of the descriptor's author.",
}};

inline constexpr List of_pool = {&pool_socket};

}  // namespace pinyard::settings
