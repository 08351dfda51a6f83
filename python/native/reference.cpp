#include "reference.hpp"

#include "bindings.hpp"

namespace pinyard::python {
namespace {

py::buffer_info buffer_of(const Reference* reference) {
  static std::uint8_t nothing = 0;
  if (reference == nullptr) return {&nothing, 0, false};
  const Buffer& whole = reference->buffer;
  return {reinterpret_cast<std::uint8_t*>(whole.address()), static_cast<py::ssize_t>(whole.size()),
          whole.read_only()};
}

Reference& held_by(const PyBlock& block) {
  if (!block.reference) throw py::attribute_error("the block is empty");
  return *block.reference;
}

py::object export_dlpack(py::handle self, const py::args& args, const py::kwargs& options) {
  const py::object array = py::module_::import("numpy").attr("frombuffer")(self, "uint8");
  return array.attr("__dlpack__")(*args, **options);
}

template <class Type>
py::class_<Type> bind_bytes(py::module_& module, const char* name, const char* doc) {
  py::class_<Type> type{module, name, doc, py::buffer_protocol(), py::is_final()};
  type.def_buffer([](Type& self) { return buffer_of(self.reference.get()); })
      .def("__len__",
           [](const Type& self) { return self.reference ? self.reference->buffer.size() : 0; })
      .def("__dlpack__", export_dlpack, "Export the bytes as a vector of uint8.")
      .def("__dlpack_device__", [](py::handle) { return py::make_tuple(1, 0); });  // the CPU
  type.attr("__module__") = "pinyard";
  // Or __new__() would give one that was never constructed.
  reinterpret_cast<PyTypeObject*>(type.ptr())->tp_new = nullptr;
  return type;
}

// The block that has all elements of an array, and the first element's offset in it; or None.
py::object find_block(const std::string& pool_id, py::handle array) {
  if (Reference::all().empty()) return py::none{};
  const HeldBuffer held{array, PyBUF_STRIDES};
  const Py_buffer& view = held.view();
  if (view.len == 0) return py::none{};
  const auto first = reinterpret_cast<std::uintptr_t>(view.buf);
  std::uintptr_t begin = first;
  std::uintptr_t end = first + static_cast<std::uintptr_t>(view.itemsize);
  for (int axis = 0; axis < view.ndim; ++axis) {
    const py::ssize_t reach = (view.shape[axis] - 1) * view.strides[axis];
    (reach < 0 ? begin : end) += static_cast<std::uintptr_t>(reach);
  }
  Reference* const found = Reference::find(pool_id, begin, end - begin);
  if (found == nullptr) return py::none{};
  return py::make_tuple(PyBlock{found->shared_from_this()}, first - found->buffer.address());
}

}  // namespace

Reference::Index& Reference::all() {
  static Index& index = *new Index;
  return index;
}

// Blocks do not overlap, but Python may hold several references to one.
Reference* Reference::find(std::string_view pool_id, std::uintptr_t address, std::size_t size) {
  for (auto entry = all().upper_bound(address); entry != all().begin();) {
    Reference& nearest = *(--entry)->second;
    const std::size_t offset = address - entry->first;
    if (offset >= nearest.buffer.size() || size > nearest.buffer.size() - offset) break;
    if (nearest.block && nearest.is_shared_by_address && nearest.member->id() == pool_id) {
      return &nearest;
    }
  }
  return nullptr;
}

Reference::Reference(std::shared_ptr<Member> of, Block held)
    : buffer{held.buffer()}, member{std::move(of)}, block{std::move(held)} {}

Reference::Reference(View mapped) : buffer{mapped.buffer()}, view{std::move(mapped)} {}

Reference::~Reference() {
  all().erase(entry_);
  if (is_kept_for_child) block.release();
}

PyBlock PyBlock::of(std::shared_ptr<Member> member, Block block) {
  if (!block) return {};
  return {std::make_shared<Reference>(std::move(member), std::move(block))};
}

void bind_reference(py::module_& module) {
  bind_bytes<PyBlock>(module, "Block",
                      "Bytes of a pool, with the buffer protocol and DLPack.\n\n"
                      "They stay valid while this object, or any array or view of it, lives.")
      .def_property_readonly("_member",
                             [](const PyBlock& self) {
                               const bool in_pool = self.reference && self.reference->block;
                               return in_pool ? self.reference->member : nullptr;
                             })
      .def_property_readonly("_address",
                             [](const PyBlock& self) { return held_by(self).buffer.address(); })
      .def_property(
          "_is_shared_by_address",
          [](const PyBlock& self) { return held_by(self).is_shared_by_address; },
          [](const PyBlock& self, bool shared) { held_by(self).is_shared_by_address = shared; });
  bind_bytes<PyView>(module, "View",
                     "Another process's buffer, with the buffer protocol and DLPack.\n\n"
                     "It stays mapped while this object, or any array or view of it, lives.")
      .def("__reduce__",
           [](py::handle) { throw py::type_error("a View cannot be pickled; send its handle"); })
      .def_property_readonly(
          "stale", [](const PyView& self) { return self.reference->view.stale(); },
          "Whether the loan has ended, or the owner has gone.");
  module.def("find_block", find_block);
}

}  // namespace pinyard::python
