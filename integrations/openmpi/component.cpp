#include "component.hpp"

#include <opal/mca/installdirs/base/base.h>
#include <opal/util/output.h>

namespace pinyard::openmpi {

// Open MPI compares only the versions of its frameworks, which releases share even where their
// structures differ. A component that is linked into it tells which release is running.
int refuse_other_releases() noexcept {
  const mca_base_component_t& own = *opal_installdirs_base_framework.framework_static_components[0];
  if (own.mca_project_major_version == OPAL_MAJOR_VERSION &&
      own.mca_project_minor_version == OPAL_MINOR_VERSION &&
      own.mca_project_release_version == OPAL_RELEASE_VERSION) {
    return OPAL_SUCCESS;
  }
  opal_output(
      0, "pinyard: the plug-ins were built for Open MPI %d.%d.%d, not %d.%d.%d; rebuild them",
      OPAL_MAJOR_VERSION, OPAL_MINOR_VERSION, OPAL_RELEASE_VERSION, own.mca_project_major_version,
      own.mca_project_minor_version, own.mca_project_release_version);
  return OPAL_ERR_NOT_AVAILABLE;
}

mca_base_component_t named(mca_base_component_t header, std::string_view name,
                           mca_base_register_component_params_2_0_0_fn_t register_parameters,
                           mca_base_close_component_1_0_0_fn_t close,
                           mca_base_open_component_1_0_0_fn_t open) noexcept {
  name.copy(header.mca_component_name, MCA_BASE_MAX_COMPONENT_NAME_LEN);
  header.mca_component_major_version = PINYARD_VERSION_MAJOR;
  header.mca_component_minor_version = PINYARD_VERSION_MINOR;
  header.mca_component_release_version = PINYARD_VERSION_PATCH;
  header.mca_register_component_params = register_parameters;
  header.mca_open_component = open;
  header.mca_close_component = close;
  return header;
}

void add_parameter(const mca_base_component_t& component, const char* name, const char* help,
                   mca_base_var_type_t type, void* storage, mca_base_var_enum_t* choices) noexcept {
  mca_base_component_var_register(&component, name, help, type, choices, 0, mca_base_var_flag_t{},
                                  OPAL_INFO_LVL_3, MCA_BASE_VAR_SCOPE_READONLY, storage);
}

void report(std::string_view subject, const Error& error) noexcept {
  opal_output(0, "pinyard: %.*s: %s", static_cast<int>(subject.size()), subject.data(),
              error.message().data());
}

}  // namespace pinyard::openmpi
