// mca_rcache_grdma.so. Transports ask for their cache by the name "grdma", so this component bears
// that name, and takes the stock one's place by coming first in the component path.
#include "rcache_module.hpp"

#include <opal/runtime/opal_params.h>

#include <array>
#include <new>

extern "C" [[gnu::visibility("default")]] mca_rcache_base_component_t mca_rcache_grdma_component;

namespace pinyard::openmpi {
namespace {

struct RcacheParameters {
  bool print_stats = false;
  int watch = static_cast<int>(Watch::automatic);
};

constinit RcacheParameters parameters;

int register_parameters() {
  static constexpr std::array<mca_base_var_enum_value_t, 4> watch_modes{{
      {static_cast<int>(Watch::automatic), "automatic"},
      {static_cast<int>(Watch::strict), "strict"},
      {static_cast<int>(Watch::manual), "manual"},
      {0, nullptr},
  }};
  mca_base_var_enum_t* modes = nullptr;
  const int status = mca_base_var_enum_create("pinyard_watch", watch_modes.data(), &modes);
  if (status != OPAL_SUCCESS) return status;

  parameters = {};
  const mca_base_component_t& self = mca_rcache_grdma_component.rcache_version;
  add_parameter(self, "print_stats", "Print the counters of each pinyard cache when it ends",
                MCA_BASE_VAR_TYPE_BOOL, &parameters.print_stats);
  add_parameter(self, "watch",
                "How pinyard learns that registered memory is gone; manual trusts Open MPI's own "
                "memory hooks alone",
                MCA_BASE_VAR_TYPE_INT, &parameters.watch, modes);
  OBJ_RELEASE(modes);
  return OPAL_SUCCESS;
}

// mpi_leave_pinned is still -1, "auto", where Open MPI has no memory hooks. Only Watch::manual
// depends on those.
bool may_leave_pinned(Watch watch) noexcept {
  if (opal_leave_pinned_pipeline) return true;
  return watch == Watch::manual ? opal_leave_pinned > 0 : opal_leave_pinned != 0;
}

mca_rcache_base_module_t* create_module(mca_rcache_base_resources_t* resources) noexcept try {
  if (resources == nullptr) return nullptr;
  const auto watch = static_cast<Watch>(parameters.watch);
  const Result<mca_rcache_base_module_t*> module =
      make_rcache(mca_rcache_grdma_component, *resources,
                  {.watch = watch,
                   .keep_idle = may_leave_pinned(watch),
                   .print_stats = parameters.print_stats});
  if (!module) report("no registration cache", module.error());
  return module.value_or(nullptr);
} catch (const std::bad_alloc&) {
  return nullptr;
}

}  // namespace
}  // namespace pinyard::openmpi

mca_rcache_base_component_t mca_rcache_grdma_component{
    .rcache_version = pinyard::openmpi::named({MCA_RCACHE_BASE_VERSION_3_0_0}, "grdma",
                                              pinyard::openmpi::register_parameters),
    .rcache_data = {.param_field = MCA_BASE_METADATA_PARAM_NONE},
    .rcache_init = pinyard::openmpi::create_module,
};
