// Counts what is in a pool. The fast path keeps no totals, so this reads every block's state.
#pragma once

#include <span>

#include "base/format.hpp"
#include "pool/format/metadata.hpp"

namespace pinyard::pool {

struct Holdings {
  std::uint64_t blocks = 0;
  std::uint64_t bytes = 0;
};

struct Census {
  PoolStats stats = {};
  std::uint64_t blocks = 0;
  std::uint64_t cost = 0;  // of taking it, in state words read
};

// `stats.members` stays 0.
Census count_blocks(const Metadata& metadata, std::span<Holdings> by_member = {}) noexcept;

// Safe without the lock, but then only near the truth. `by_member` is empty or has member_limit
// entries, to which it adds the blocks that are not in transit. A cloned block counts once in the
// totals, as in transit if any reference is, and once for each reference in `by_member`.
Census take_census(const Metadata& metadata, int file, std::span<Holdings> by_member = {}) noexcept;

// A sentence for the refusal of a full pool; empty if no channel holds a block. It reads about
// `budget` blocks, and at least one message of each channel.
Message describe_fullest_channels(const Metadata& metadata, std::size_t budget) noexcept;

}  // namespace pinyard::pool
