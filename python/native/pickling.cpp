// What pickling needs below Python: a hook that is cheap enough for every object, and raw bytes.
#include <fcntl.h>
#include <sys/mman.h>

#include <array>
#include <cerrno>
#include <optional>
#include <string_view>

#include "bindings.hpp"

namespace pinyard::python {
namespace {

// The bytes of a storage or of an array, whose own buffer may be missing or have a shape.
struct RawBytes {
  std::uintptr_t address;
  py::ssize_t size;
  py::object owner;
};

// The names of the pickler's methods, made when the module is imported.
struct Methods {
  PyObject* array = name("reduce_array");
  PyObject* block = name("reduce_block");
  PyObject* tensor = name("reduce_tensor");
  PyObject* storage = name("reduce_storage");
  PyObject* registered = name("reduce_registered");

  static PyObject* name(const char* text) {
    PyObject* const interned = PyUnicode_InternFromString(text);
    if (interned == nullptr) throw py::error_already_set();
    return interned;
  }
};
std::optional<Methods> methods;
PyObject* block_type = nullptr;

// Types are known by name, so that neither NumPy nor PyTorch has to be imported.
PyObject* method_for(PyTypeObject* type, bool is_registered) noexcept {
  if (std::string_view{type->tp_name} == "numpy.ndarray") return methods->array;
  if (reinterpret_cast<PyObject*>(type) == block_type) return methods->block;
  for (; type != &PyBaseObject_Type && type != nullptr; type = type->tp_base) {
    const std::string_view base = type->tp_name;
    if (base == "torch._C.TensorBase" || base == "torch._C._TensorBase") return methods->tensor;
    if (base == "torch._C.StorageBase") return methods->storage;
  }
  return is_registered ? methods->registered : nullptr;
}

// Pickler.reducer_override(pickler, object), for a pickler with the methods above. `registered` has
// the reducers of multiprocessing.
PyObject* reducer_override(PyObject* registered, PyObject* const* arguments, Py_ssize_t count) {
  if (count != 2) return PyErr_Format(PyExc_TypeError, "reducer_override takes one object");
  PyObject* const object = arguments[1];
  // The pickler consults no table of reducers for these.
  if (PyFunction_Check(object) || Py_IS_TYPE(object, &PyType_Type)) Py_RETURN_NOTIMPLEMENTED;
  PyTypeObject* const type = Py_TYPE(object);
  const auto reducer = py::reinterpret_borrow<py::object>(
      PyDict_GetItemWithError(registered, reinterpret_cast<PyObject*>(type)));
  if (!reducer && PyErr_Occurred() != nullptr) return nullptr;
  PyObject* const method = method_for(type, static_cast<bool>(reducer));
  if (method == nullptr) Py_RETURN_NOTIMPLEMENTED;
  const std::array call{arguments[0], object, reducer ? reducer.ptr() : Py_None};
  return PyObject_VectorcallMethod(method, call.data(), call.size(), nullptr);
}

py::object make_reducer_override(const py::dict& registered) {
  static PyMethodDef definition{
      "reducer_override",
      reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(reducer_override)), METH_FASTCALL,
      nullptr};
  const auto function =
      py::reinterpret_steal<py::object>(PyCFunction_New(&definition, registered.ptr()));
  if (!function) throw py::error_already_set();
  auto method = py::reinterpret_steal<py::object>(PyInstanceMethod_New(function.ptr()));
  if (!method) throw py::error_already_set();
  return method;
}

RawBytes raw_bytes_of(const py::object& object) {
  const std::span<std::byte> bytes = HeldBuffer{object, PyBUF_ANY_CONTIGUOUS}.bytes();
  return {reinterpret_cast<std::uintptr_t>(bytes.data()), std::ssize(bytes), object};
}

// Not every build of Python has os.memfd_create.
int memory_file(const std::string& name) {
  const int file = ::memfd_create(name.c_str(), MFD_CLOEXEC);
  if (file >= 0) return file;
  PyErr_SetFromErrno(PyExc_OSError);
  throw py::error_already_set();
}

void punch_hole(int file, off_t offset, off_t size) {
  const int failure = without_gil([&] {
    const int mode = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
    return ::fallocate(file, mode, offset, size) == 0 ? 0 : errno;
  });
  if (failure != 0) throw BadResultAccess{{Errc::system, "cannot free a part of a file", failure}};
}

}  // namespace

void bind_pickling(py::module_& module) {
  methods.emplace();
  block_type = module.attr("Block").ptr();
  module.def("make_reducer_override", make_reducer_override);
  py::class_<RawBytes>(module, "RawBytes", py::buffer_protocol())
      .def(py::init<std::uintptr_t, py::ssize_t, py::object>())
      .def(py::init(&raw_bytes_of))
      .def_buffer([](const RawBytes& self) {
        return py::buffer_info{reinterpret_cast<std::uint8_t*>(self.address), self.size, false};
      });
  module.def("size_of", [](py::handle pieces) { return Pieces{pieces}.size(); });
  module.def("copy", [](py::handle target, py::handle pieces) {
    Pieces{pieces}.copy_to(HeldBuffer{target, PyBUF_ANY_CONTIGUOUS | PyBUF_WRITABLE}.bytes());
  });
  module.def("memory_file", memory_file);
  module.def("punch_hole", punch_hole);
}

}  // namespace pinyard::python
