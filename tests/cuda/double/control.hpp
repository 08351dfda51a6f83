// What a test may ask of the driver double beyond the CUDA interface. The symbols are weak, so the
// same tests link against a real driver, where they are null.
#pragma once

#include <cuda.h>

#include <cstddef>

namespace cuda_double {

// Names the folder that stands for the machine's GPUs. Processes with one folder share them;
// without it cuInit reports that there is no device.
inline constexpr const char* card_variable = "PINYARD_CUDA_DOUBLE_CARD";

inline constexpr int device_count = 2;
inline constexpr std::size_t device_bytes = std::size_t{512} << 20;

// `function` is a versioned symbol, such as "cuMemFree_v2"; null counts every call.
[[gnu::weak]] std::size_t calls(const char* function);

// The next `times` calls of `function` do nothing and return `code`.
[[gnu::weak]] void fail(const char* function, CUresult code, int times);

// Mappings of other processes' memory that this process has open.
[[gnu::weak]] std::size_t open_imports();

// From now on the devices cannot reach each other's memory.
[[gnu::weak]] void forbid_peer_access();

// From now on cuMemAlloc's memory is reported as not legacy-IPC-capable, as some drivers do. It can
// still be exported.
[[gnu::weak]] void deny_legacy_ipc_capability();

// From now on any call ends the process, as a call into an unloaded library would.
[[gnu::weak]] void unload();

}  // namespace cuda_double
