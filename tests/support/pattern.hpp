// Bytes that differ with their position and a seed, so that a misplaced or stale copy shows.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace pinyard::test {

// `offset` is the position of the first byte within the whole pattern.
void fill_pattern(std::span<std::byte> bytes, std::uint64_t seed, std::size_t offset = 0);
bool has_pattern(std::span<const std::byte> bytes, std::uint64_t seed, std::size_t offset = 0);

}  // namespace pinyard::test
