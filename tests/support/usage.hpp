// What this process uses, from /proc.
#pragma once

#include <cstddef>
#include <string_view>

namespace pinyard::test {

// A field of /proc/self/status in bytes: "VmPin", "VmLck", "VmRSS", "RssShmem".
std::size_t status_bytes(std::string_view field);

std::size_t descriptor_count();
std::size_t mapping_count();
std::size_t thread_count();
std::size_t awake_thread_count();  // the caller is one

}  // namespace pinyard::test
