// What one member knows of the Senders and Receivers that it has open.
#pragma once

#include <cstdint>
#include <map>

#include "base/mutex.hpp"

namespace pinyard::pool {

struct OpenEnds {
  Mutex mutex;  // taken after the pool's lock
  std::map<std::uint32_t, unsigned> senders PINYARD_GUARDED_BY(mutex);  // by channel
};

}  // namespace pinyard::pool
