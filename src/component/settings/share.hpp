#pragma once

#include "component/setting.hpp"

namespace pinyard::settings {

inline constinit Number xpmem_log_align{{
    .key = "xpmem.log_align",
    .initial = "23",
    .min = 12,
    .max = 25,
    .help = "XPMEM attachments are rounded out to 2 to this power, in bytes.",
}};

inline constexpr List of_share = {&xpmem_log_align};

}  // namespace pinyard::settings
