#include "cache/cases.hpp"
#include "cache/ucx_rcache.hpp"

namespace {

struct Ucx : bench::UcxRcache {
  using UcxRcache::UcxRcache;

  void use(void* address, std::size_t size) {
    ucs_rcache_region_t* region = get(address, size);
    benchmark::DoNotOptimize(*reinterpret_cast<void* const*>(region + 1));
    put(region);
  }

  using Held = ucs_rcache_region_t*;
  Held hold(void* address, std::size_t size) { return get(address, size); }
  void release(Held held) { put(held); }
};

const bool registered = bench::register_cases<Ucx>();

}  // namespace
