// A backlog that is longer than its channel's ring. Before senders overwrite cells that still wait,
// one of them copies the whole ring to a segment, in a table that all channels share.
//
// A segment's key names the channel and the first position. It is written under the pool's lock,
// and is free again once the channel's head has passed it. So takers write nothing here, and a
// death leaves nothing to mend.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

#include "pool/format/metadata.hpp"

namespace pinyard::pool {

// Under the lock. The ring has the positions from `first` on. False if no segment is free.
[[nodiscard]] bool save_ring(const Metadata& metadata, std::uint32_t channel,
                             std::uint64_t first) noexcept;

// Takes no lock. `hint` is the caller's own, and makes a run of such calls cheap.
[[nodiscard]] std::optional<std::uint64_t> saved_cell(const Metadata& metadata,
                                                      std::uint32_t channel, std::uint64_t position,
                                                      std::atomic<std::uint32_t>& hint) noexcept;

}  // namespace pinyard::pool
