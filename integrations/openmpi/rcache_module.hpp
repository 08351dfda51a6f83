// Open MPI's registration cache interface, served by a pinyard cache.
#pragma once

#include "accelerator.hpp"
#include "component.hpp"

#include <pinyard/watch.hpp>

namespace pinyard::openmpi {

struct RcacheOptions {
  Watch watch = Watch::hooks;
  bool keep_idle = true;
  bool print_stats = false;
};

// The module lives until its rcache_finalize is called.
Result<mca_rcache_base_module_t*> make_rcache(mca_rcache_base_component_t& component,
                                              const mca_rcache_base_resources_t& resources,
                                              const RcacheOptions& options);

}  // namespace pinyard::openmpi
