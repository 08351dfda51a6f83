// mca_smsc_pinyard.so, for Open MPI 5: serves the large messages and one-sided calls of btl/sm.
#include "smsc_module.hpp"

#include <new>

extern "C" [[gnu::visibility("default")]] mca_smsc_component_t mca_smsc_pinyard_component;

namespace pinyard::openmpi {
namespace {

constexpr int default_priority = 40;

constinit bool print_stats = false;

int register_parameters() {
  mca_smsc_component_t& self = mca_smsc_pinyard_component;
  self.priority = default_priority;
  print_stats = false;
  add_parameter(self.smsc_version, "priority", "Open MPI's own cma has 37, and its xpmem 42",
                MCA_BASE_VAR_TYPE_INT, &self.priority);
  add_parameter(self.smsc_version, "print_stats",
                "Print how many bytes each mechanism copied, at the end", MCA_BASE_VAR_TYPE_BOOL,
                &print_stats);
  return OPAL_SUCCESS;
}

// All that can fail is done here, while Open MPI can still turn to its next component.
int query() noexcept try {
  if (mca_smsc_pinyard_component.priority < 0) return OPAL_ERR_NOT_AVAILABLE;
  const Result<void> started = start_smsc(print_stats);
  if (started) return OPAL_SUCCESS;
  report("single copies left to Open MPI", started.error());
  return OPAL_ERR_NOT_AVAILABLE;
} catch (const std::bad_alloc&) {
  return OPAL_ERR_OUT_OF_RESOURCE;
}

int close_component() noexcept {
  stop_smsc();
  return OPAL_SUCCESS;
}

}  // namespace
}  // namespace pinyard::openmpi

mca_smsc_component_t mca_smsc_pinyard_component{
    .smsc_version = pinyard::openmpi::named({MCA_SMSC_BASE_VERSION_1_0_0}, "pinyard",
                                            pinyard::openmpi::register_parameters,
                                            pinyard::openmpi::close_component),
    .smsc_data = {.param_field = MCA_BASE_METADATA_PARAM_NONE},
    .priority = pinyard::openmpi::default_priority,
    .query = pinyard::openmpi::query,
    .enable = [] { return &pinyard::openmpi::smsc_module(); },
};
