// Sender and Receiver.
#include <pybind11/stl.h>

#include <functional>
#include <mutex>

#include "bindings.hpp"
#include "reference.hpp"

namespace pinyard::python {
namespace {

Error closed_meanwhile() noexcept {
  return Error::literal(Errc::invalid, "another thread closed this end of the channel");
}

// A Sender or a Receiver, which a forked child opens anew. Calls need the GIL.
template <class Handle>
class End : public OpensAtFork {
 public:
  using Opener = std::function<Result<Handle>(Pool&)>;

  // Calls in progress keep it, since they run without the GIL.
  struct Open {
    std::shared_ptr<Member> member;
    Handle handle;
    std::atomic<bool> closed{false};
    std::timed_mutex turn;  // a Receiver serves one thread at a time; awaited without the GIL
  };

  End(const std::shared_ptr<Member>& member, Handle handle, Opener opener)
      : open_{new Open{member, std::move(handle)}}, opener_{std::move(opener)} {}
  virtual ~End() = default;

  static std::unique_ptr<End> make(const std::shared_ptr<Member>& member, Opener opener) {
    Handle handle = without_gil([&, &pool = member->pool()] { return opener(pool); }).value();
    return std::make_unique<End>(member, std::move(handle), std::move(opener));
  }

  std::shared_ptr<Open> open() {
    if (!open_) throw BadResultAccess{closed_meanwhile()};
    if (forks_ != fork_count) {
      open_.reset(new Open{open_->member, opener_(open_->member->pool()).value()});
      forks_ = fork_count;
    }
    return open_;
  }

  [[nodiscard]] std::shared_ptr<Member> member() const {
    if (!open_) throw BadResultAccess{closed_meanwhile()};
    return open_->member;
  }

  void open_in_child() noexcept override {
    try {
      open();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): see OpensAtFork
    }
  }

  // Once this has returned, no thread takes a message through this end.
  void close() {
    all().erase(this);
    const std::shared_ptr<Open> last = std::exchange(open_, nullptr);
    if (!last || forks_ != fork_count) return;
    last->closed = true;
    last->handle.interrupt();
    if constexpr (std::is_same_v<Handle, Receiver>) {
      without_gil([&] {
        const std::lock_guard turn{last->turn};
        last->handle.reset();
        return true;
      });
    }
  }

 private:
  std::shared_ptr<Open> open_;
  Opener opener_;
  unsigned forks_ = fork_count;
};

using PySender = End<Sender>;
using PyReceiver = End<Receiver>;

// One call of a Sender: makes its blocks, and sends them.
class Sending {
  template <class Attempt>
  auto unless_closed(Attempt attempt) const {
    return [this, attempt](nanoseconds wait) -> decltype(attempt(wait)) {
      if (open_->closed) return closed_meanwhile();
      auto result = attempt(wait);
      if (!result && open_->closed) return closed_meanwhile();
      return result;
    };
  }

 public:
  // With `for_blocks`, a pool that gives no blocks in that time is `busy`, not `timed_out`.
  Sending(PySender& sender, py::handle seconds, py::handle for_blocks = py::none{})
      : open_{sender.open()},
        deadline_{to_timeout(seconds)},
        deadline_for_blocks_{to_timeout(for_blocks.is_none() ? seconds : for_blocks)},
        reports_busy_{!for_blocks.is_none()} {}

  // A clone if it is a whole block of this pool, so that the caller's object keeps its bytes.
  Block block_for(py::handle part) {
    if (const Reference* const shared = whole_block(part)) {
      const auto clone = unless_closed([&](auto wait) { return shared->block.clone(wait); });
      return block_of(try_then_wait(deadline_for_blocks_, clone));
    }
    const Pieces pieces{part};
    if (pieces.size() == 0) return {};
    const auto allocate = unless_closed([&, &pool = open_->member->pool()](auto wait) {
      return pool.allocate(pieces.size(), 0, wait);
    });
    Block block =
        block_of(pieces.size() < large_size ? try_then_wait(deadline_for_blocks_, allocate)
                                            : wait_until(deadline_for_blocks_, allocate));
    pieces.copy_to(block.buffer().writable_bytes());
    return block;
  }

  void send(std::span<Block> parts) {
    Sender& sender = open_->handle;
    try_then_wait(deadline_, unless_closed([&](auto wait) {
                    if (parts.size() != 1) return sender.send(parts, wait);
                    return parts[0] ? sender.send(parts[0], wait) : sender.send_empty(wait);
                  }))
        .value();
  }

  void flush() {
    wait_until(deadline_, unless_closed([&](auto wait) { return open_->handle.flush(wait); }))
        .value();
  }

 private:
  [[nodiscard]] Block block_of(Result<Block> result) const {
    if (reports_busy_ && timed_out(result)) {
      throw BadResultAccess{Error::literal(Errc::busy, "the pool is locked or full")};
    }
    return std::move(result).value();
  }

  [[nodiscard]] const Reference* whole_block(py::handle part) const {
    if (PyList_Check(part.ptr())) return nullptr;
    if (py::isinstance<PyBlock>(part)) {
      const Reference* const own = part.cast<const PyBlock&>().reference.get();
      return own != nullptr && own->block && own->member == open_->member ? own : nullptr;
    }
    const std::span<std::byte> bytes = HeldBuffer{part}.bytes();
    const Reference* const found = Reference::find(
        open_->member->id(), reinterpret_cast<std::uintptr_t>(bytes.data()), bytes.size());
    return found != nullptr && found->buffer.size() == bytes.size() ? found : nullptr;
  }

  std::shared_ptr<PySender::Open> open_;
  Deadline deadline_;
  Deadline deadline_for_blocks_;
  bool reports_busy_;
};

void send_parts(PySender& sender, const py::list& parts, py::handle seconds,
                py::handle for_blocks) {
  Sending sending{sender, seconds, for_blocks};
  std::vector<Block> blocks;
  blocks.reserve(parts.size());
  for (const py::handle part : parts) {
    blocks.push_back(sending.block_for(py::reinterpret_borrow<py::object>(part)));
  }
  sending.send(blocks);
}

template <class T>
T receive_with(PyReceiver::Open& open, py::handle seconds,
               Result<T> (Receiver::*receive)(nanoseconds) noexcept) {
  const auto attempt = [&](nanoseconds wait) -> Result<T> {
    std::unique_lock turn{open.turn, std::try_to_lock};
    if (!turn && (wait.count() == 0 || !turn.try_lock_for(wait))) {
      return Error::literal(Errc::timed_out, "no block came down the channel in time");
    }
    if (open.closed) return closed_meanwhile();
    return (open.handle.*receive)(wait);
  };
  return try_then_wait(Deadline{to_timeout(seconds)}, attempt).value();
}

PyBlock receive(PyReceiver& receiver, py::handle seconds) {
  const auto open = receiver.open();
  return PyBlock::of(open->member, receive_with(*open, seconds, &Receiver::receive));
}

py::list receive_parts(PyReceiver& receiver, py::handle seconds) {
  const auto open = receiver.open();
  py::list parts;
  for (Block& block : receive_with(*open, seconds, &Receiver::receive_parts)) {
    parts.append(PyBlock::of(open->member, std::move(block)));
  }
  return parts;
}

int file_descriptor(PyReceiver& receiver) {
  const auto open = receiver.open();
  return without_gil([&]() -> Result<int> {
           const std::lock_guard turn{open->turn};
           if (open->closed) return closed_meanwhile();
           return open->handle.file_descriptor();
         })
      .value();
}

PyReceiver::Opener receiver_opener(std::string name, ReceiverOptions options) {
  return [name = std::move(name), options](Pool& pool) { return pool.receiver(name, options); };
}

std::unique_ptr<PyReceiver> make_inbox(const std::shared_ptr<Member>& member, bool shared,
                                       std::size_t senders) {
  const ReceiverOptions options{.shared = shared, .senders = senders};
  Receiver inbox = without_gil([&, &pool = member->pool()] { return pool.inbox(options); }).value();
  PyReceiver::Opener opener = receiver_opener(std::string{inbox.name()}, options);
  return std::make_unique<PyReceiver>(member, std::move(inbox), std::move(opener));
}

template <class Type>
py::class_<Type> bind_end(py::module_& module, const char* name) {
  py::class_<Type> type{module, name};
  type.def("backlog", [](Type& self) { return self.open()->handle.backlog(); })
      .def("dropped", [](Type& self) { return self.open()->handle.dropped(); })
      .def_property_readonly("member", &Type::member)
      .def("open_at_fork", [](Type& self) { OpensAtFork::all().insert(&self); })
      .def("close", &Type::close);
  return type;
}

}  // namespace

void bind_channels(py::module_& module) {
  bind_end<PySender>(module, "Sender")
      .def(py::init([](const std::shared_ptr<Member>& member, const std::string& name,
                       std::size_t depth, bool drop_oldest) {
        const SenderOptions options{depth, drop_oldest ? WhenFull::drop_oldest : WhenFull::wait};
        return PySender::make(member, [=](Pool& pool) { return pool.sender(name, options); });
      }))
      .def("send_parts", send_parts)
      .def("flush",
           [](PySender& self, py::handle seconds) {
             Sending{self, seconds}.flush();
           })
      .def("has_receiver", [](PySender& self) { return self.open()->handle.has_receiver(); });

  bind_end<PyReceiver>(module, "Receiver")
      .def(py::init([](const std::shared_ptr<Member>& member, const std::string& name, bool shared,
                       std::size_t senders) {
        return PyReceiver::make(member,
                                receiver_opener(name, {.shared = shared, .senders = senders}));
      }))
      .def("name",
           [](PyReceiver& self) { return py::bytes{std::string{self.open()->handle.name()}}; })
      .def("receive", receive)
      .def("receive_parts", receive_parts)
      .def("fileno", file_descriptor);
  module.def("inbox", make_inbox);
}

}  // namespace pinyard::python
