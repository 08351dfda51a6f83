// What one member knows of the Senders and Receivers that it has open.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "base/mutex.hpp"
#include "pool/format/ring.hpp"

namespace pinyard::pool {

struct OpenEnds {
  Mutex mutex;  // taken after the pool's lock

  // By the side of a channel, and the generation of its use.
  std::map<std::pair<const MemberBits*, std::uint64_t>, unsigned> counts PINYARD_GUARDED_BY(mutex);
  std::vector<const Ring*> dropping PINYARD_GUARDED_BY(mutex);  // those of senders that drop

  // Whether it has ever opened one.
  std::atomic<bool> has_dropping_sender = false;
  std::atomic<bool> has_patient_sender = false;
  std::optional<std::chrono::nanoseconds> linger;  // in place of what the pool's creator asked
  std::atomic<bool> has_lingered = false;          // it waits only once
};

}  // namespace pinyard::pool
