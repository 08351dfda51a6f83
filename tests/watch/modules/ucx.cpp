// UCX's ucs_rcache.
#include <optional>

#include "cache/ucx_rcache.hpp"
#include "watch/modules/neighbour.hpp"

namespace {
std::optional<bench::UcxRcache> cache;
}

bool neighbour_start() {
  cache.emplace();
  return true;
}

std::uint64_t neighbour_register(void* page) {
  cache->put(cache->get(page, 4096));
  return cache->misses();
}

void neighbour_stop() { cache.reset(); }
