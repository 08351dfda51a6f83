#include "watch/cases.hpp"

#include "cache/ucx_rcache.hpp"

namespace {

class Contender {
 public:
  void use(void* address, std::size_t size) { cache_.put(cache_.get(address, size)); }
  std::uint64_t misses() const { return cache_.misses(); }

 private:
  bench::UcxRcache cache_;
};

const bool registered = bench::register_cache_cases<Contender>();
BENCHMARK(bench::hit_on_mapping<Contender>)->Name("hit/strict");  // UCX has no such mode

}  // namespace
