// What install() asks of the kernel about a pipe, and about the memory that a message lands in.
#include <fcntl.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstdlib>

#include "bindings.hpp"

namespace pinyard::python {
namespace {

// For the writing end of a pipe or a Unix socket: the most that can be written with no reader; the
// bytes after which poll() reports no room; and at least those that are unread now. None if writes
// do not block, or the kernel does not tell.
py::object measure_pipe(int end) {
  const int flags = ::fcntl(end, F_GETFL);
  if (flags < 0 || (flags & O_NONBLOCK) != 0) return py::none{};
  int size = ::fcntl(end, F_GETPIPE_SZ);
  int unread = 0;
  if (size > 0) {
    if (::ioctl(end, FIONREAD, &unread) != 0) return py::none{};
    return py::make_tuple(size, size, unread);
  }
  socklen_t length = sizeof size;
  if (::getsockopt(end, SOL_SOCKET, SO_SNDBUF, &size, &length) != 0 ||
      ::ioctl(end, SIOCOUTQ, &unread) != 0) {
    return py::none{};
  }
  // A socket takes one more packet while its buffer is not quite full, and has no room for poll()
  // once a quarter is used.
  const long packet = (32 << 10) + ::getpagesize();
  return py::make_tuple(size + packet, size / 4, unread);
}

bool is_resident(std::uintptr_t page) noexcept {
  unsigned char state = 0;
  return ::mincore(reinterpret_cast<void*>(page), 1, &state) == 0 && (state & 1U) != 0;
}

// glibc keeps freed memory up to twice the size of the largest mapping that it has freed. The
// standard way has a buffer of the whole message. Without one, each message would get fresh pages.
void keep_heap_for(std::size_t size) noexcept {
  void* volatile buffer = std::malloc(size);  // NOLINT(cppcoreguidelines-no-malloc)
  std::free(buffer);                          // NOLINT(cppcoreguidelines-no-malloc)
}

// For a large target that is about to be overwritten. Its page faults would cost more than the
// copy.
void populate(std::span<std::byte> bytes) noexcept {
  constexpr std::size_t huge_from = 4 << 20;  // as for NumPy's own arrays
  constexpr int populate_write = 23;          // MADV_POPULATE_WRITE, which Linux 5.14 added
  const auto page = static_cast<std::uintptr_t>(::getpagesize());
  const auto address = reinterpret_cast<std::uintptr_t>(bytes.data());
  const std::uintptr_t begin = (address + page - 1) & -page;
  const std::uintptr_t end = (address + bytes.size()) & -page;
  if (end <= begin || (is_resident(begin) && is_resident(end - page))) return;
  auto* const pages = reinterpret_cast<void*>(begin);
  if (bytes.size() >= huge_from) ::madvise(pages, end - begin, MADV_HUGEPAGE);
  ::madvise(pages, end - begin, populate_write);
}

// The GIL is handed over only once, since each time it may be long in coming back.
void fill(py::handle target, py::handle source) {
  const HeldBuffer held{target, PyBUF_WRITABLE};
  const Pieces pieces{source};
  if (pieces.size() < large_size) return pieces.copy_to(held.bytes());
  pieces.check_size(held.bytes());
  without_gil([&] {
    populate(held.bytes());
    pieces.copy_unchecked(held.bytes().data());
    return true;
  });
}

// The standard pickler copies under the GIL, so no other thread changes an array halfway.
void copy_under_gil(py::handle target, py::handle source) {
  const HeldBuffer held{target, PyBUF_WRITABLE};
  const Pieces pieces{source};
  pieces.check_size(held.bytes());
  pieces.copy_unchecked(held.bytes().data());
}

// The pickler has written a bytearray's size already, and another thread may yet resize it.
// Not through pybind11, whose dispatch would be a tenth of a small message's time.
PyObject* append_piece(PyObject* pieces, PyObject* piece) {
  const auto kept = py::reinterpret_steal<py::object>(
      PyByteArray_Check(piece) ? PyBytes_FromObject(piece) : Py_NewRef(piece));
  if (!kept || PyList_Append(pieces, kept.ptr()) != 0) return nullptr;
  Py_RETURN_NONE;
}

}  // namespace

void bind_pipes(py::module_& module) {
  module.def("measure_pipe", measure_pipe);
  module.def("fill", fill);
  module.def("keep_heap_for", keep_heap_for);
  module.def("copy_under_gil", copy_under_gil);
  static PyMethodDef definition{"write", append_piece, METH_O, nullptr};
  const auto method =
      py::reinterpret_steal<py::object>(PyDescr_NewMethod(&PyList_Type, &definition));
  if (!method) throw py::error_already_set();
  module.attr("append_piece") = method;
}

}  // namespace pinyard::python
