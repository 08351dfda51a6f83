// Transports ask for their cache by the name "grdma", so this component must take that one's place.
//
//   Open MPI 4.1  mca_rcache_grdma.so bears that name, and comes first in the component path.
//   Open MPI 5    has grdma linked in, and ignores a plug-in of the same name. So while
//                 mca_rcache_pinyard.so is open, it stands in for grdma's rcache_init.
#include "rcache_module.hpp"

#include <opal/mca/base/base.h>
#include <opal/mca/rcache/base/base.h>
#include <opal/runtime/opal_params.h>

#include <array>
#include <new>
#include <utility>

#if OPAL_MAJOR_VERSION >= 5
#define PINYARD_RCACHE_NAME "pinyard"
#define PINYARD_RCACHE_COMPONENT mca_rcache_pinyard_component
#else
#define PINYARD_RCACHE_NAME "grdma"
#define PINYARD_RCACHE_COMPONENT mca_rcache_grdma_component
#endif

extern "C" [[gnu::visibility("default")]] mca_rcache_base_component_t PINYARD_RCACHE_COMPONENT;

namespace pinyard::openmpi {
namespace {

struct RcacheParameters {
  bool print_stats = false;
  int watch = static_cast<int>(Watch::hooks);  // Open MPI itself trusts libc's calls
};

constinit RcacheParameters parameters;
constinit mca_rcache_base_component_t* grdma = nullptr;  // this one, or Open MPI 5's own
constinit mca_rcache_base_component_init_fn_t replaced_init = nullptr;

mca_rcache_base_component_t* find_grdma() noexcept {
  mca_base_component_list_item_t* item = nullptr;
  OPAL_LIST_FOREACH(item, &opal_rcache_base_framework.framework_components,
                    mca_base_component_list_item_t) {
    if (std::string_view{item->cli_component->mca_component_name} != "grdma") continue;
    return reinterpret_cast<mca_rcache_base_component_t*>(
        const_cast<mca_base_component_t*>(item->cli_component));
  }
  return nullptr;
}

// Open MPI 5's grdma has registered this one itself.
bool wants_statistics() noexcept {
  const bool* value = nullptr;
  const int index = mca_base_var_find("opal", "rcache", "grdma", "print_stats");
  return mca_base_var_get_value(index, &value, nullptr, nullptr) == OPAL_SUCCESS && *value;
}

int register_parameters() {
  static constexpr std::array<mca_base_var_enum_value_t, 5> watch_modes{{
      {static_cast<int>(Watch::hooks), "hooks"},
      {static_cast<int>(Watch::automatic), "automatic"},
      {static_cast<int>(Watch::strict), "strict"},
      {static_cast<int>(Watch::manual), "manual"},
      {0, nullptr},
  }};
  grdma = find_grdma();
  if (grdma == nullptr) return OPAL_ERR_NOT_AVAILABLE;
  mca_base_var_enum_t* modes = nullptr;
  const int status = mca_base_var_enum_create("pinyard_watch", watch_modes.data(), &modes);
  if (status != OPAL_SUCCESS) return status;

  parameters = {};
  const mca_base_component_t& self = grdma->rcache_version;
  if (grdma == &PINYARD_RCACHE_COMPONENT) {
    add_parameter(self, "print_stats", "Print the counters of each pinyard cache when it ends",
                  MCA_BASE_VAR_TYPE_BOOL, &parameters.print_stats);
  }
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
  const Result<mca_rcache_base_module_t*> module = make_rcache(
      PINYARD_RCACHE_COMPONENT, *resources,
      {.watch = watch, .keep_idle = may_leave_pinned(watch), .print_stats = wants_statistics()});
  if (!module) report("no registration cache", module.error());
  return module.value_or(nullptr);
} catch (const std::bad_alloc&) {
  return nullptr;
}

int open_component() noexcept {
  const int status = refuse_other_releases();
  if (status == OPAL_SUCCESS) replaced_init = std::exchange(grdma->rcache_init, create_module);
  return status;
}

int close_component() noexcept {
  // Components close in their order, in which a plug-in of Open MPI's own is unloaded after ours.
  if (replaced_init != nullptr) grdma->rcache_init = std::exchange(replaced_init, nullptr);
  return OPAL_SUCCESS;
}

}  // namespace
}  // namespace pinyard::openmpi

mca_rcache_base_component_t PINYARD_RCACHE_COMPONENT{
    .rcache_version = pinyard::openmpi::named(
        {MCA_RCACHE_BASE_VERSION_3_0_0}, PINYARD_RCACHE_NAME, pinyard::openmpi::register_parameters,
        pinyard::openmpi::close_component, pinyard::openmpi::open_component),
    .rcache_data = {.param_field = MCA_BASE_METADATA_PARAM_NONE},
    .rcache_init = pinyard::openmpi::create_module,
};
