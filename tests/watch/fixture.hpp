#pragma once

#include <gtest/gtest.h>

#include "support/child.hpp"
#include "support/results.hpp"
#include "watch/memory.hpp"
#include "watch/snapshot.hpp"
#include "watch/staleness.hpp"
#include "watch/status.hpp"

namespace pinyard::test {

inline SnapshotCache snapshot_cache(Watch mode = Watch::automatic) {
  return must(make_cache(SnapshotRegistrar{}, {.watch = mode}));
}

inline watch::Level level() { return must(watch::start_watcher()).level; }

// True if the cache keeps a page, and notices when it is replaced.
inline bool follows_an_unmap(SnapshotCache& cache, Via via = Via::libc) {
  const Plot plot{pages(1)};
  if (!caches_afresh(cache, plot.bytes().data())) return false;
  map(via, pages(1), plot.bytes().data(), MAP_FIXED);
  return caches_afresh(cache, plot.bytes().data());
}

}  // namespace pinyard::test
