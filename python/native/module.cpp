// pinyard._native: what the package cannot do in Python. Only Block and View are public.
#include <pinyard/process.hpp>

#include "bindings.hpp"
#include "fork.hpp"
#include "reference.hpp"

PYBIND11_MODULE(_native, module) {
  using namespace pinyard::python;
  translate_errors();
  bind_fork_hooks();
  bind_slices(module);
  bind_member(module);
  bind_queue(module);
  bind_channels(module);
  bind_sharing(module);
  module.def("version", pinyard::version);
  module.def("configure", [](const std::string& text) { pinyard::configure(text).value(); });
}
