// What one member knows of the Senders and Receivers that it has open.
#pragma once

#include <cstdint>
#include <map>
#include <utility>

#include "base/mutex.hpp"
#include "pool/format/ring.hpp"

namespace pinyard::pool {

struct OpenEnds {
  Mutex mutex;  // taken after the pool's lock

  // By the side of a channel, and the generation of its use.
  std::map<std::pair<const MemberBits*, std::uint64_t>, unsigned> counts PINYARD_GUARDED_BY(mutex);
};

}  // namespace pinyard::pool
