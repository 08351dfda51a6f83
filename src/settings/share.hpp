#pragma once

#include "settings/setting.hpp"

namespace pinyard::settings {

inline constinit Text share_mechanisms{{
    .key = "share.mechanisms",
    .initial = "",
    .help = "The mechanisms of an endpoint whose options name none, such as `cma,relay` or "
            "`^xpmem`. Empty means all that work.",
}};

inline constinit Number share_timeout_ms{{
    .key = "share.timeout_ms",
    .initial = "30000",
    .min = 1,
    .max = 86'400'000,
    .help = "How many milliseconds a peer waits for each answer from a live owner.",
}};

inline constinit Bytes copy_chunk_size{{
    .key = "copy.chunk_size",
    .initial = "256 KiB",
    .min = 4096,
    .max = 1U << 30U,
    .help = "Copies through a mapping go in pieces of this size, and stop between two if the "
            "loan has ended.",
}};

// With 32 MiB of L3, streaming loses at 4 MiB and gains at 8 MiB.
inline constinit Bytes copy_stream_from{{
    .key = "copy.stream_from",
    .initial = "6 MiB",
    .min = 4096,
    .help = "Copies of at least this size store past the processor's caches.",
}};

inline constinit Number mapped_max_pools{{
    .key = "mapped.max_pools",
    .initial = "1024",
    .min = 1,
    .max = 65536,
    .help = "How many pools of its peers a process keeps mapped while it is not using them.",
}};

inline constinit Bytes mapped_huge_pages_up_to{{
    .key = "mapped.huge_pages_up_to",
    .initial = "512 MiB",
    .help = "Sharing from 1 MiB up to this much of a pool puts it on huge pages, which takes its "
            "memory at once.",
}};

inline constinit Text xpmem_library{{
    .key = "xpmem.library",
    .initial = "libxpmem.so.0",
    .help = "The name or path of XPMEM's library. Once one has loaded, it stays.",
}};

inline constinit Number xpmem_log_align{{
    .key = "xpmem.log_align",
    .initial = "23",
    .min = 12,
    .max = 25,
    .help = "XPMEM attachments are rounded out to 2 to this power, in bytes.",
}};

inline constinit Number xpmem_max_attachments{{
    .key = "xpmem.max_attachments",
    .initial = "4096",
    .min = 1,
    .max = 65536,
    .help = "How many XPMEM attachments a process keeps, over all its peers.",
}};

inline constinit Bytes xpmem_max_bytes{{
    .key = "xpmem.max_bytes",
    .initial = "64 GiB",
    .min = 4096,
    .help = "How much address space those attachments may cover.",
}};

inline constexpr List of_share = {
    &share_mechanisms,      &share_timeout_ms,        &copy_chunk_size, &copy_stream_from,
    &mapped_max_pools,      &mapped_huge_pages_up_to, &xpmem_library,   &xpmem_log_align,
    &xpmem_max_attachments, &xpmem_max_bytes,
};

}  // namespace pinyard::settings
