// Endpoints, their loans and their peers.
#include <list>
#include <mutex>

#include "bindings.hpp"
#include "reference.hpp"

namespace pinyard::python {
namespace {

struct Lent {
  HeldBuffer memory;
  Export loan;
};

// Buffers of loans that ended while a peer still wrote or viewed them.
auto& lingering = *new std::list<Lent>;

bool is_in_use(Lent& lent) noexcept {
  const Result<void> ended = lent.loan.revoke({});
  return !ended && ended.error().code() == Errc::timed_out;
}

void release_lingering() {
  // Apart from the list, since the end of a buffer can run Python code that ends further loans.
  std::list<Lent> unused;
  for (auto next = lingering.begin(); next != lingering.end();) {
    const auto lent = next++;
    if (!is_in_use(*lent)) unused.splice(unused.end(), lingering, lent);
  }
}

class Loan {
 public:
  Loan(Endpoint& endpoint, py::handle object, bool writable) {
    release_lingering();
    HeldBuffer memory{object, writable};
    const std::span<std::byte> bytes = memory.bytes();
    const auto share = [&] {
      return writable ? endpoint.share(bytes, Access::remote_read | Access::remote_write)
                      : endpoint.share(Wire{bytes}, Access::remote_read);
    };
    Export loan = without_gil(share).value();
    lent_.push_back({std::move(memory), std::move(loan)});
  }
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  ~Loan() {
    lingering.splice(lingering.end(), lent_);
    release_lingering();
  }

  [[nodiscard]] py::bytes handle() const { return to_bytes(lent_.front().loan.handle()); }

  void revoke(py::handle seconds) {
    Export& loan = lent_.front().loan;
    if (forks_ != fork_count) loan.revoke({}).value();  // the mutex may be a parent's thread's
    wait_for(to_timeout(seconds), [&](nanoseconds wait) {
      const std::lock_guard turn{turn_};
      return loan.revoke(wait);
    }).value();
  }

 private:
  std::list<Lent> lent_;  // one, in a list so that it can linger without an allocation
  std::mutex turn_;
  unsigned forks_ = fork_count;
};

std::string_view mechanism_of(const Peer& peer, py::handle handle) {
  return peer.mechanism(HeldBuffer{handle}.bytes()).value();
}

// Through XPMEM a View would show whatever the owner later puts at that address.
MappedSlice map(Peer& peer, py::handle handle, bool writable) {
  if (mechanism_of(peer, handle) != "mapped") {
    throw BadResultAccess{{Errc::unsupported,
                           "only memory of a Pool can be mapped, by the mechanism \"mapped\"; "
                           "allocate the buffer from a Pool, or use read()"}};
  }
  const HeldBuffer wire{handle};
  const Access access = writable ? Access::remote_read | Access::remote_write : Access::remote_read;
  View view = without_gil([&] { return peer.map(wire.bytes(), access); }).value();
  const std::size_t size = view.buffer().size();
  return {{std::make_shared<Reference>(std::move(view)), 0, size}};
}

template <bool reading>
void transfer(Peer& peer, py::handle handle, py::handle object, std::size_t offset) {
  const HeldBuffer wire{handle};
  const HeldBuffer local{object, reading};
  without_gil([&] {
    return reading ? peer.read(wire.bytes(), offset, local.bytes())
                   : peer.write(wire.bytes(), offset, local.bytes());
  }).value();
}

}  // namespace

void bind_sharing(py::module_& module) {
  py::class_<Peer>(module, "Connection")
      .def("read", transfer<true>)
      .def("write", transfer<false>)
      .def("map", map)
      .def("mechanism", mechanism_of);

  py::class_<Endpoint>(module, "Listener")
      .def(py::init([](const std::string& mechanisms, const std::string& path,
                       bool allow_any_ptracer, bool allow_other_users) {
        const EndpointOptions options{mechanisms, path, allow_any_ptracer, allow_other_users};
        Endpoint endpoint = without_gil([&] { return Endpoint::create(options); }).value();
        watch_forks();
        return endpoint;
      }))
      .def("address", [](const Endpoint& self) { return to_bytes(self.address()); })
      .def("connect", [](Endpoint& self, py::handle address) {
        const HeldBuffer wire{address};
        return without_gil([&] { return self.connect(wire.bytes()); }).value();
      });

  py::class_<Loan>(module, "Loan")
      .def(py::init<Endpoint&, py::handle, bool>())
      .def("handle", &Loan::handle)
      .def("revoke", &Loan::revoke);
}

}  // namespace pinyard::python
