// pinyard._native: what the package cannot do in Python. Only Block and View are public.
//
// The GIL guards the tables of members, references and channel ends. So the module does not declare
// that it runs without one, and a free-threaded interpreter turns its GIL on when it is imported.
#include <pinyard/process.hpp>

#include "bindings.hpp"

PYBIND11_MODULE(_native, module) {
  using namespace pinyard::python;
  translate_errors();
  bind_fork(module);
  bind_reference(module);
  bind_member(module);
  bind_channels(module);
  bind_pickling(module);
  bind_pipes(module);
  bind_sharing(module);
  module.def("version", pinyard::version);
  module.def("configure", [](const std::string& text) { pinyard::configure(text).value(); });
}
