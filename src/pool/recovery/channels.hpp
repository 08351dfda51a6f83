// Ending a channel, and the channels' part in the recovery from a death.
#pragma once

#include <functional>

#include "pool/format/ring.hpp"
#include "pool/recovery/reclaim.hpp"

namespace pinyard::pool {

// Empties a channel whose use is `ending`, and vacates it. `taker` comes to hold each block, which
// then goes to `dispose`. Takes no lock: several members may be at it, and any of them finishes.
void finish_channel(const Ring& ring, MemberId taker,
                    const std::function<void(const MessageBlock&)>& dispose) noexcept;

// Tells those who make channels that this one may be vacant.
void note_vacant(const Ring& ring) noexcept;

// Wakes those who wait for room in the channel, or for a flush.
void wake_senders(Channel& channel) noexcept;

// Closes the ends that these dead members had open, and ends the inboxes that then have no
// receiver. Call it before their blocks are freed: it puts in their name what waited in those
// inboxes, and the parts of the messages that they were sending or taking.
void release_channels(PoolLock& lock, const MemberSet& dead) noexcept;

}  // namespace pinyard::pool
