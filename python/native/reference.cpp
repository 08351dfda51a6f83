#include "reference.hpp"

namespace pinyard::python {
namespace {

// The bytes that an array or a tensor spans; its own buffer may be strided, or missing.
struct OwnedMemory {
  std::uintptr_t address;
  py::ssize_t size;
  py::object owner;
};

py::buffer_info buffer_of(const Slice& slice) {
  static std::uint8_t nothing = 0;
  if (!slice.reference) return {&nothing, 0, false};
  const Buffer& whole = slice.reference->buffer;
  return {reinterpret_cast<std::uint8_t*>(whole.address() + slice.offset),
          static_cast<py::ssize_t>(slice.size), whole.read_only()};
}

py::object export_dlpack(py::handle self, const py::args& args, const py::kwargs& options) {
  const py::object array = py::module_::import("numpy").attr("frombuffer")(self, "uint8");
  return array.attr("__dlpack__")(*args, **options);
}

template <class Type>
py::class_<Type> bind_bytes(py::module_& module, const char* name, const char* doc) {
  py::class_<Type> type{module, name, doc, py::buffer_protocol(), py::is_final()};
  type.def_buffer([](Type& self) { return buffer_of(self); })
      .def("__len__", [](const Type& self) { return self.size; })
      .def("__dlpack__", export_dlpack, "Export the bytes as a vector of uint8.")
      .def("__dlpack_device__", [](py::handle) { return py::make_tuple(1, 0); });  // the CPU
  type.attr("__module__") = "pinyard";
  // Or __new__() would give one that was never constructed.
  reinterpret_cast<PyTypeObject*>(type.ptr())->tp_new = nullptr;
  return type;
}

}  // namespace

Reference::Index& Reference::all() {
  static Index& index = *new Index;
  return index;
}

Reference::Reference(std::shared_ptr<Member> of, Block held)
    : buffer{held.buffer()}, member{std::move(of)}, block{std::move(held)} {
  member->count_held(buffer.size());
}

Reference::Reference(View mapped) : buffer{mapped.buffer()}, view{std::move(mapped)} {}

Reference::~Reference() {
  all().erase(entry_);
  if (is_kept_for_child) block.release();
  block.reset();
  if (member) member->count_ended(buffer.size());
}

Slice Slice::of(std::shared_ptr<Member> member, Block block, std::size_t offset, std::size_t size) {
  block.buffer().slice(offset, size).value();
  return {std::make_shared<Reference>(std::move(member), std::move(block)), offset, size};
}

std::optional<Slice> Slice::find(const Member* member, std::span<const std::byte> bytes) {
  const auto address = reinterpret_cast<std::uintptr_t>(bytes.data());
  const Reference::Index& all = Reference::all();
  auto entry = all.upper_bound(address);
  if (entry == all.begin()) return std::nullopt;
  Reference& nearest = *(--entry)->second;
  const std::size_t offset = address - entry->first;
  if (!nearest.block || nearest.member.get() != member || offset >= nearest.buffer.size() ||
      bytes.size() > nearest.buffer.size() - offset) {
    return std::nullopt;
  }
  return Slice{nearest.shared_from_this(), offset, bytes.size()};
}

void bind_slices(py::module_& module) {
  bind_bytes<Slice>(module, "Block",
                    "Bytes of a pool, with the buffer protocol and DLPack.\n\n"
                    "They stay valid while this object, or any array or view of it, lives.")
      .def("__reduce__", [](py::handle self) {
        return py::make_tuple(py::module_::import("pinyard._pool").attr("restore_block"),
                              py::make_tuple(to_bytes(HeldBuffer{self}.bytes())));
      });
  bind_bytes<MappedSlice>(module, "View",
                          "Another process's buffer, with the buffer protocol and DLPack.\n\n"
                          "It stays mapped while this object, or any array or view of it, lives.")
      .def("__reduce__",
           [](py::handle) { throw py::type_error("a View cannot be pickled; send its handle"); })
      .def_property_readonly(
          "stale", [](const MappedSlice& self) { return self.reference->view.stale(); },
          "Whether the loan has ended, or the owner has gone.");

  py::class_<OwnedMemory>(module, "memory_at", py::buffer_protocol())
      .def(py::init<std::uintptr_t, py::ssize_t, py::object>())
      .def_buffer([](const OwnedMemory& self) {
        return py::buffer_info{reinterpret_cast<std::uint8_t*>(self.address), self.size, false};
      });
  module.def("address_of", [](py::handle buffer) {
    return reinterpret_cast<std::uintptr_t>(HeldBuffer{buffer}.bytes().data());
  });
  module.def("holds", [](const Member& member, std::uintptr_t address, std::size_t size) {
    return Slice::find(&member, {reinterpret_cast<const std::byte*>(address), size}).has_value();
  });
}

}  // namespace pinyard::python
