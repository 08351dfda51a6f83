// The options and statistics of a registration cache.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include <pinyard/watch.hpp>

namespace pinyard {

// How long a new registration lasts. All but `bypass` are served by an entry that exists already,
// and may prolong its life but never shorten it.
enum class Keep {
  cached,      // stays registered after release, until evicted or its pages go
  persistent,  // as cached, but never evicted
  while_held,  // shared among holders; deregistered at the last release
  bypass,      // a registration of its own, until release: these pages, or for a peer these bytes
};

struct AcquireOptions {
  Keep keep = Keep::cached;
  bool strong_ordering = false;  // overrules relaxed_ordering
  std::uint32_t tag = 0;         // the registrar's own bits; only equal tags match
  // The device may reorder its writes, so a program must wait for a completion, and never poll on
  // the last byte. Only an entry with the same ordering matches.
  bool relaxed_ordering = false;
};

// A limit that is given here is never exceeded: when held entries fill it, acquire() fails. A
// default limit only makes the cache evict.
struct CacheOptions {
  std::string_view name = {};       // shown in statistics; caches of one name evict for each other
  std::size_t max_bytes = 0;        // 0: a finite default that fits the machine and the registrar
  std::size_t max_entries = 0;      // 0: likewise
  std::size_t max_entry_bytes = 0;  // 0: what the registrar allows
  Watch watch = Watch::automatic;
};

struct CacheStats {
  std::uint64_t hits = 0;           // acquire() and find() calls that an entry served
  std::uint64_t misses = 0;         // acquire() calls that had to register
  std::uint64_t unwatched = 0;      // the misses that could not be cached
  std::uint64_t evictions = 0;      // idle entries dropped
  std::uint64_t invalidations = 0;  // entries dropped because their pages went
  std::uint64_t entries = 0;        // registrations that exist now, held or idle
  std::uint64_t bytes = 0;          // their total size
};

}  // namespace pinyard
