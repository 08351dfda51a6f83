#pragma once

#include "calls.hpp"

namespace pinyard::python {

void bind_queue(py::module_& module);
void bind_channels(py::module_& module);
void bind_sharing(py::module_& module);

}  // namespace pinyard::python
