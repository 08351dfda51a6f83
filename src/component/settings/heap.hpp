#pragma once

#include "component/setting.hpp"

namespace pinyard::settings {

enum class HeapAllow { ptracers, user };

inline constinit Bytes heap_min_size{{
    .key = "heap.min_size",
    .initial = "64 KiB",
    .min = 16384,
    .help = "Under `pinyard run`, `malloc` blocks of at least this size are shared.",
}};

inline constinit Bytes heap_spare_bytes{{
    .key = "heap.spare_bytes",
    .initial = "64 MiB",
    .help = "How much freed memory the shared heap may keep for later blocks.",
}};

inline constinit Choice<HeapAllow> heap_allow{{
    .key = "heap.allow",
    .initial = "ptracers",
    .choices = "ptracers|user",
    .help = "Who reaches this process under `pinyard run`: those whom the kernel allows, or also "
            "the user's processes that Yama or seccomp would refuse.",
}};

inline constinit Flag heap_print_stats{{
    .key = "heap.print_stats",
    .initial = "false",
    .help = "Whether a process under `pinyard run` prints at exit how many bytes went each way.",
}};

inline constexpr List of_heap = {&heap_min_size, &heap_spare_bytes, &heap_allow, &heap_print_stats};

}  // namespace pinyard::settings
