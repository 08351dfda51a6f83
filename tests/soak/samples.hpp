// What this process uses over time, and whether that stays flat.
#pragma once

#include <array>
#include <cstddef>
#include <span>

namespace pinyard::test {

using Sample = std::array<std::size_t, 7>;

Sample take_sample();

// Prints a table. The first third of the samples is the warm-up. A leak lifts every later sample,
// and noise only some, so the least of the last third is compared with the most of the first.
bool stay_flat(std::span<const Sample> samples);

}  // namespace pinyard::test
