// Endpoint, Export and Peer.
#include <mutex>

#include "bindings.hpp"
#include "reference.hpp"

namespace pinyard::python {
namespace {

class PyExport {
 public:
  PyExport(Endpoint& endpoint, py::handle object, bool writable)
      : memory_{writable ? HeldBuffer::to_overwrite(object) : HeldBuffer{object}} {
    const std::span<std::byte> bytes = memory_->bytes();
    const auto share = [&] {
      return writable ? endpoint.share(bytes, Access::remote_read | Access::remote_write)
                      : endpoint.share(Wire{bytes}, Access::remote_read);
    };
    loan_ = without_gil(share).value();
  }
  PyExport(const PyExport&) = delete;
  PyExport& operator=(const PyExport&) = delete;
  ~PyExport() { close(); }

  [[nodiscard]] py::bytes handle() const { return to_bytes(loan_.handle()); }

  void revoke(py::handle seconds) {
    if (forks_ != fork_count) loan_.revoke({}).value();  // the mutex may be a parent's thread's
    wait_until(Deadline{to_timeout(seconds)}, [&](nanoseconds wait) {
      const std::lock_guard turn{turn_};
      return loan_.revoke(wait);
    }).value();
  }

  // Waits for a write that is being copied, since the caller may reuse the buffer next.
  void close() {
    if (forks_ == fork_count) {
      without_gil([&] {
        const std::lock_guard turn{turn_};
        loan_.reset();
        return true;
      });
    }
    const std::optional<HeldBuffer> last = std::move(memory_);
  }

 private:
  std::optional<HeldBuffer> memory_;
  Export loan_;
  std::mutex turn_;
  unsigned forks_ = fork_count;
};

std::string_view mechanism_of(const Peer& peer, py::handle handle) {
  return peer.mechanism(HeldBuffer{handle}.bytes()).value();
}

// Through XPMEM a View would show whatever the owner later puts at that address.
PyView map(Peer& peer, py::handle handle, bool writable) {
  if (mechanism_of(peer, handle) != "mapped") {
    throw BadResultAccess{{Errc::unsupported,
                           "only memory of a Pool can be mapped, by the mechanism \"mapped\"; "
                           "allocate the buffer from a Pool, or use read()"}};
  }
  const HeldBuffer wire{handle};
  const Access access = writable ? Access::remote_read | Access::remote_write : Access::remote_read;
  View view = without_gil([&] { return peer.map(wire.bytes(), access); }).value();
  return {std::make_shared<Reference>(std::move(view))};
}

// Any array but a contiguous one with no stride is taken by the rows of its first axis.
Piece piece_of(const HeldBuffer& local, std::size_t offset, std::size_t stride) {
  const Py_buffer& view = local.view();
  if (view.len == 0 || view.ndim == 0 || (stride == 0 && PyBuffer_IsContiguous(&view, 'C') != 0)) {
    return {.offset = offset, .local = local.bytes()};
  }
  py::ssize_t row = view.itemsize;
  bool is_rows = true;
  for (int axis = view.ndim - 1; axis > 0; row *= view.shape[axis--]) {
    is_rows = is_rows && (view.shape[axis] == 1 || view.strides[axis] == row);
  }
  const py::ssize_t step = view.shape[0] == 1 ? row : view.strides[0];
  if (!is_rows || step < row) {
    throw BadResultAccess{{Errc::invalid, "the buffer is neither contiguous nor made of rows"}};
  }
  return {offset, local.bytes().first(static_cast<std::size_t>(row)),
          static_cast<std::size_t>(view.shape[0]), stride, static_cast<std::size_t>(step)};
}

// `entries` are tuples of an offset, a buffer and a stride.
template <bool reading>
void transfer(Peer& peer, py::handle handle, const py::list& entries) {
  const HeldBuffer wire{handle};
  std::vector<HeldBuffer> held;
  std::vector<Piece> pieces;
  held.reserve(entries.size());
  for (const py::handle entry : entries) {
    const auto [offset, object, stride] =
        entry.cast<std::tuple<std::size_t, py::object, std::size_t>>();
    held.push_back(reading ? HeldBuffer::to_overwrite(object, PyBUF_STRIDES)
                           : HeldBuffer{object, PyBUF_STRIDES});
    pieces.push_back(piece_of(held.back(), offset, stride));
  }
  without_gil([&] {
    return reading ? peer.read(wire.bytes(), pieces) : peer.write(wire.bytes(), pieces);
  }).value();
}

Peer connect(Endpoint& endpoint, py::handle address, py::handle seconds) {
  const HeldBuffer wire{address};
  const nanoseconds timeout = to_timeout(seconds);
  return without_gil([&, by_setting = seconds.is_none()] {
           return by_setting ? endpoint.connect(wire.bytes())
                             : endpoint.connect(wire.bytes(), timeout);
         })
      .value();
}

}  // namespace

void bind_sharing(py::module_& module) {
  py::class_<Peer>(module, "Peer")
      .def("read", transfer<true>)
      .def("write", transfer<false>)
      .def("map", map)
      .def("mechanism", mechanism_of);

  py::class_<Endpoint>(module, "Endpoint")
      .def(py::init([](const std::string& mechanisms, const std::string& path,
                       bool allow_any_ptracer, bool allow_other_users) {
        const EndpointOptions options{mechanisms, path, allow_any_ptracer, allow_other_users};
        Endpoint endpoint = without_gil([&] { return Endpoint::create(options); }).value();
        watch_forks();
        return endpoint;
      }))
      .def("address", [](const Endpoint& self) { return to_bytes(self.address()); })
      .def("connect", connect);

  py::class_<PyExport>(module, "Export")
      .def(py::init<Endpoint&, py::handle, bool>())
      .def("handle", &PyExport::handle)
      .def("revoke", &PyExport::revoke)
      .def("close", &PyExport::close);
}

}  // namespace pinyard::python
