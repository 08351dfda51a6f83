// The parts of the module pinyard._native, each from the file of its name.
#pragma once

#include "calls.hpp"

namespace pinyard::python {

void bind_channels(py::module_& module);
void bind_fork(py::module_& module);
void bind_member(py::module_& module);
void bind_pickling(py::module_& module);
void bind_pipes(py::module_& module);
void bind_reference(py::module_& module);
void bind_sharing(py::module_& module);

}  // namespace pinyard::python
