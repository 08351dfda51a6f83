// Two threads that map, acquire and unmap their own buffers, and so keep taking over each other's
// addresses.
#pragma once

#include <cstdint>

#include "watch/memory.hpp"
#include "watch/snapshot.hpp"

namespace pinyard::test {

struct Allocator {
  Bytes (*take)();
  void (*give_back)(Bytes);
};

template <Via mapping, Via unmapping = mapping>
inline constexpr Allocator mapping_via{[] { return map(mapping, 64 * KiB); },
                                       [](Bytes buffer) { unmap(unmapping, buffer); }};
extern const Allocator large_mallocs;

struct Tally {
  std::uint64_t stale = 0;         // the device would have seen old pages
  std::uint64_t false_alarms = 0;  // stale() said so of live ones
  std::uint64_t hits = 0;          // of each buffer's second acquire
};

Tally race(SnapshotCache& cache, Allocator allocator, std::uint64_t rounds_each);

}  // namespace pinyard::test
