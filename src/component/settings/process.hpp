#pragma once

#include "base/log.hpp"
#include "component/setting.hpp"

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

inline constexpr List of_process = {&log_level, &plugin_path};

}  // namespace pinyard::settings
