// Open MPI's portability layer in the test's own process, with the plug-ins first in its path.
#pragma once

#include <string>

#include "opal_linkage.hpp"

namespace pinyard::test {

// Before open_framework(). Each test has a process of its own.
void set_mca(const std::string& parameter, const std::string& value);

void open_framework(mca_base_framework_t& framework);

}  // namespace pinyard::test
