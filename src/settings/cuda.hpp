#pragma once

#include "settings/setting.hpp"

namespace pinyard::settings {

inline constinit Text cuda_library{{
    .key = "cuda.library",
    .initial = "libcuda.so.1",
    .help = "The CUDA driver's library, by name or path. It is opened once, at first use.",
}};

inline constinit Number cuda_max_imports{{
    .key = "cuda.max_imports",
    .initial = "1024",
    .min = 1,
    .max = 1'000'000,
    .help =
        "How many of other processes' GPU allocations stay open. Those in use are never closed.",
}};

inline constinit Bytes cuda_max_import_bytes{{
    .key = "cuda.max_import_bytes",
    .initial = "0",
    .help =
        "How many bytes those allocations may have in all. 0: as many as the visible GPUs have.",
}};

inline constexpr List of_cuda = {&cuda_library, &cuda_max_imports, &cuda_max_import_bytes};

}  // namespace pinyard::settings
