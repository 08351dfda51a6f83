#include "pool/recovery/channels.hpp"

namespace pinyard::pool {

void release_channels(PoolLock& lock, const MemberSet& dead) noexcept {
  const Metadata& metadata = lock.metadata();
  for (MemberId id = 1; id < metadata.members().size(); ++id) {
    for (std::uint32_t index = 0; dead[id] && index < metadata.channels_used(); ++index) {
      metadata.channel(index).senders[id / 64].fetch_and(~(std::uint64_t{1} << id % 64));
    }
  }
}

}  // namespace pinyard::pool
