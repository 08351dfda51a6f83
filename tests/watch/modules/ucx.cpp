// UCX's ucs_rcache.
#include <sys/mman.h>
#include <ucm/api/ucm.h>
extern "C" {
#include <ucs/memory/rcache.h>
}

#include <cstdlib>

#include "watch/modules/neighbour.hpp"

namespace {

struct Region {
  ucs_rcache_region_t base;
  std::uint64_t name;
};

ucs_rcache_t* cache = nullptr;
ucs_rcache_ops_t operations{};

// Later versions take the alignment with each lookup, and have a further callback.
template <class Parameters, class Operations>
void fit_version(Parameters& parameters, Operations& callbacks) {
  if constexpr (requires { parameters.alignment; }) {
    parameters.alignment = parameters.max_alignment = 4096;
  }
  if constexpr (requires { callbacks.merge; }) {
    callbacks.merge = [](auto...) {};
  }
}

template <class Rcache>
ucs_status_t get(Rcache* rcache, void* page, ucs_rcache_region_t** region) {
  if constexpr (requires { ucs_rcache_get(rcache, page, 4096, PROT_READ, nullptr, region); }) {
    return ucs_rcache_get(rcache, page, 4096, PROT_READ, nullptr, region);
  } else {
    return ucs_rcache_get(rcache, page, 4096, 4096, PROT_READ, nullptr, region);
  }
}

}  // namespace

bool neighbour_start() {
  operations.mem_reg = [](void*, ucs_rcache_t*, void*, ucs_rcache_region_t* region, std::uint16_t) {
    static std::uint64_t last = 0;
    reinterpret_cast<Region*>(region)->name = ++last;
    return UCS_OK;
  };
  operations.mem_dereg = [](auto...) {};
  operations.dump_region = [](auto...) {};
  ucs_rcache_params_t parameters{};
  parameters.region_struct_size = sizeof(Region);
  parameters.ucm_events = UCM_EVENT_VM_UNMAPPED;
  parameters.ucm_event_priority = 1000;
  parameters.ops = &operations;
  parameters.max_regions = parameters.max_size = parameters.max_unreleased = SIZE_MAX;
  fit_version(parameters, operations);
  return ucs_rcache_create(&parameters, "neighbour", nullptr, &cache) == UCS_OK;
}

std::uint64_t neighbour_register(void* page) {
  ucs_rcache_region_t* region = nullptr;
  if (get(cache, page, &region) != UCS_OK) std::abort();
  const std::uint64_t name = reinterpret_cast<Region*>(region)->name;
  ucs_rcache_region_put(cache, region);
  return name;
}

void neighbour_stop() { ucs_rcache_destroy(cache); }
