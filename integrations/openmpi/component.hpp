// What the plug-ins need in order to be components of Open MPI.
#pragma once

#include <string_view>

#include <pinyard/result.hpp>

#include "opal_linkage.hpp"

namespace pinyard::openmpi {

// Fails, after one line that says so, in any release of Open MPI but the one of this build.
int refuse_other_releases() noexcept;

// Completes a header that the framework's own macro has filled in.
mca_base_component_t named(
    mca_base_component_t header, std::string_view name,
    mca_base_register_component_params_2_0_0_fn_t register_parameters,
    mca_base_close_component_1_0_0_fn_t close = nullptr,
    mca_base_open_component_1_0_0_fn_t open = refuse_other_releases) noexcept;

// The MCA parameter FRAMEWORK_COMPONENT_NAME. `storage` holds its default, and then its value.
void add_parameter(const mca_base_component_t& component, const char* name, const char* help,
                   mca_base_var_type_t type, void* storage,
                   mca_base_var_enum_t* choices = nullptr) noexcept;

// One line through Open MPI's output, which names the host and the process.
void report(std::string_view subject, const Error& error) noexcept;

}  // namespace pinyard::openmpi
