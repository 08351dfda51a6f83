#pragma once

#include "base/log.hpp"
#include "settings/setting.hpp"

namespace pinyard::settings {

inline constinit Choice<log::Level> log_level{{
    .key = "log.level",
    .initial = "off",
    .choices = "off|error|warning|info|debug",
    .help = "How much the library writes to standard error, or to the log callback.",
}};

inline constinit Text plugin_path{{
    .key = "plugin_path",
    .initial = "",
    .help = "Plug-ins to load: files, or folders of `.so` files, with colons between them.",
}};

inline constinit Cores threads_cores{{
    .key = "threads.cores",
    .initial = "",
    .help = "The cores on which the library's threads start. Empty means those of the process.",
}};

inline constinit Flag core_dump_full{{
    .key = "core_dump.full",
    .initial = "false",
    .help = "Whether a core dump includes shared pools and the library's large tables. Dumping a "
            "pool makes all of it resident.",
}};

inline constexpr List of_process = {&log_level, &plugin_path, &threads_cores, &core_dump_full};

}  // namespace pinyard::settings
