// A watched cache of 100,000 regions, or so many times that.
#include <vector>

#include <pinyard/cache.hpp>

#include "cache/cases.hpp"
#include "cache/free_cache.hpp"
#include "scale/job.hpp"

namespace bench {
namespace {

struct Cached {
  explicit Cached(const Job& job) : count(100'000 * job.times()), regions(count) { acquire(0); }

  [[nodiscard]] pinyard::Buffer region(std::size_t index) const {
    return {regions[index], Regions::size};
  }
  pinyard::Registration<void*> acquire(std::size_t index) {
    return cache.acquire(region(index), pinyard::Access::local_write).value();
  }
  void acquire_all() {
    for (std::size_t index = 0; index < count; ++index) acquire(index);
  }

  std::size_t count;
  Regions regions;
  pinyard::Cache<void*> cache = free_cache(SIZE_MAX, pinyard::Watch::automatic);
};

void register_regions(Job& job) {
  Cached cached{job};
  job.time(cached.count, [&] { cached.acquire_all(); });
  job.expect(cached.cache.stats().entries == cached.count, "some were not cached");
}

void hold_regions(Job& job) {
  Cached cached{job};
  cached.acquire_all();
  std::vector<pinyard::Registration<void*>> held(cached.count);
  job.time_each(cached.count, [&](std::size_t index) { held[index] = cached.acquire(index); });
  job.expect(cached.cache.stats().misses == cached.count, "some were not hits");
}

void invalidate_held_regions(Job& job) {
  constexpr std::size_t stride = 100;
  Cached cached{job};
  cached.acquire_all();
  std::vector<pinyard::Registration<void*>> held(cached.count);
  for (std::size_t index = 0; index < cached.count; ++index) held[index] = cached.acquire(index);
  job.time_each(cached.count / stride,
                [&](std::size_t item) { cached.cache.invalidate(cached.region(item * stride)); });
  job.expect(held[stride].stale() && !held[1].stale(), "the wrong ones are stale");
}

void evict_regions(Job& job) {
  Cached cached{job};
  cached.acquire_all();
  job.time_each(cached.count, [&](std::size_t) { cached.cache.evict(1); });
  job.expect(cached.cache.stats().entries == 0, "some are left");
}

}  // namespace

void add_region_jobs() {
  add_job("register", register_regions);
  add_job("hold", hold_regions);
  add_job("invalidate", invalidate_held_regions);
  add_job("evict", evict_regions);
}

}  // namespace bench
