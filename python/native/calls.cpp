#include "calls.hpp"

#include <unistd.h>

#include <cmath>

namespace pinyard::python {
namespace {

// In a struct format a field's name stands between colons.
bool holds_python_objects(std::string_view format) noexcept {
  bool in_name = false;
  for (const char code : format) {
    if (code == ':') in_name = !in_name;
    if (code == 'O' && !in_name) return true;
  }
  return false;
}

void raise(const Error& error) {
  const py::object exception =
      py::module_::import("pinyard._errors")
          .attr("from_library")(to_string(error.code()),
                                py::bytes{error.message().data(), error.message().size()},
                                error.native());
  PyErr_SetObject(py::type::handle_of(exception).ptr(), exception.ptr());
}

}  // namespace

nanoseconds to_timeout(py::handle seconds) {
  if (seconds.is_none()) return nanoseconds::max();
  const double value = PyFloat_AsDouble(seconds.ptr());
  if (PyErr_Occurred() != nullptr) throw py::error_already_set();
  if (std::isnan(value)) throw BadResultAccess{{Errc::invalid, "the timeout is not a number"}};
  if (value > 9e9) return nanoseconds::max();
  return nanoseconds{static_cast<std::int64_t>(std::max(value, 0.0) * 1e9)};
}

// While the interpreter exits, Python before 3.14 unwinds a daemon thread that asks for the GIL.
// The destructors above us need the GIL, so the thread stays here instead.
void reacquire_gil(PyThreadState* thread) {
  try {
    PyEval_RestoreThread(thread);
  } catch (...) {
    for (;;) ::pause();
  }
}

HeldBuffer::HeldBuffer(py::handle object, bool writable) {
  const int flags = PyBUF_C_CONTIGUOUS | (writable ? PyBUF_WRITABLE | PyBUF_FORMAT : 0);
  if (PyObject_GetBuffer(object.ptr(), &view_, flags) != 0) throw py::error_already_set();
  if (view_.format != nullptr && holds_python_objects(view_.format)) {
    PyBuffer_Release(&view_);
    throw py::type_error("an array of Python objects cannot be written as bytes");
  }
}

py::bytes to_bytes(Wire bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

void translate_errors() {
  py::register_local_exception_translator([](std::exception_ptr thrown) {
    try {
      std::rethrow_exception(std::move(thrown));
    } catch (const BadResultAccess& failure) {
      raise(failure.error());
    }
  });
}

}  // namespace pinyard::python
