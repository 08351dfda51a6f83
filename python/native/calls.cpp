#include "calls.hpp"

#include <unistd.h>

#include <cmath>
#include <cstdlib>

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

HeldBuffer::HeldBuffer(py::handle object, int flags) {
  if (PyObject_GetBuffer(object.ptr(), &view_, flags) != 0) throw py::error_already_set();
}

// The shape and strides of a simple buffer point into its Py_buffer.
HeldBuffer::HeldBuffer(HeldBuffer&& other) noexcept : view_{std::exchange(other.view_, {})} {
  if (view_.shape == &other.view_.len) view_.shape = &view_.len;
  if (view_.strides == &other.view_.itemsize) view_.strides = &view_.itemsize;
}

// NumPy's arrays are asked for their dtype, since those of dates have no struct format.
HeldBuffer HeldBuffer::to_overwrite(py::handle object, int flags) {
  const py::object has_object =
      py::getattr(py::getattr(object, "dtype", py::none{}), "hasobject", py::none{});
  HeldBuffer held{object, flags | PyBUF_WRITABLE | (has_object.is_none() ? PyBUF_FORMAT : 0)};
  if (py::bool_{has_object} ||
      (held.view_.format != nullptr && holds_python_objects(held.view_.format))) {
    throw py::type_error("an array of Python objects cannot be written as bytes");
  }
  return held;
}

Pieces::Pieces(py::handle object) {
  if (PyList_Check(object.ptr())) {
    pieces_.reserve(py::len(object));
    for (const py::handle piece : object) pieces_.emplace_back(piece, PyBUF_ANY_CONTIGUOUS);
  } else {
    pieces_.emplace_back(object);
  }
  for (const HeldBuffer& piece : pieces_) size_ += piece.bytes().size();
}

void Pieces::check_size(std::span<std::byte> target) const {
  if (target.size() != size_) {
    throw BadResultAccess{{Errc::invalid, "the source and the target differ in size"}};
  }
}

void Pieces::copy_unchecked(std::byte* to) const noexcept {
  for (const HeldBuffer& piece : pieces_) {
    const std::span<std::byte> from = piece.bytes();
    if (!pinyard::copy(std::span{to, from.size()}, from)) std::abort();  // both are host memory
    to += from.size();
  }
}

void Pieces::copy_to(std::span<std::byte> target) const {
  check_size(target);
  if (size_ < large_size) return copy_unchecked(target.data());
  without_gil([&] {
    copy_unchecked(target.data());
    return true;
  });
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
