// The ends of a channel. Python opens new ones in a forked child.
#include <mutex>

#include "bindings.hpp"
#include "reference.hpp"

namespace pinyard::python {
namespace {

struct SendingEnd {
  std::shared_ptr<Member> member;
  Sender sender;
};

struct ReceivingEnd {
  std::shared_ptr<Member> member;
  Receiver receiver;
  std::timed_mutex turn;  // a Receiver serves one thread at a time; taken without the GIL
};

// A clone, so that the caller's object keeps its bytes. A channel carries only whole blocks.
Result<Block> block_for(Member& member, const HeldBuffer& data, nanoseconds timeout) {
  const std::optional<Slice> slice = Slice::find(&member, data.bytes());
  if (slice && slice->size == slice->reference->buffer.size()) {
    if (Result<Block> clone = slice->reference->block.clone()) return clone;
  }
  return member.copy({&data, 1}, std::max(timeout, nanoseconds{1}));
}

void send(SendingEnd& end, py::handle object, py::handle seconds) {
  const nanoseconds timeout = to_timeout(seconds);
  const auto start = std::chrono::steady_clock::now();
  const HeldBuffer data{object};
  Block block = data.bytes().empty() ? Block{} : block_for(*end.member, data, timeout).value();
  const nanoseconds left = timeout - (std::chrono::steady_clock::now() - start);
  wait_for(std::max(left, nanoseconds{}), [&](nanoseconds wait) {
    return block ? end.sender.send(block, wait) : end.sender.send_empty(wait);
  }).value();
}

Slice receive(ReceivingEnd& end, py::handle seconds) {
  Block block = wait_for(to_timeout(seconds), [&](nanoseconds wait) -> Result<Block> {
                  const std::unique_lock turn{end.turn, wait};
                  if (turn) return end.receiver.receive(wait);
                  return Error::literal(Errc::timed_out, "no block came down the channel in time");
                }).value();
  const std::size_t size = block.buffer().size();
  return block ? Slice::of(end.member, std::move(block), 0, size) : Slice{};
}

int file_descriptor(ReceivingEnd& end) {
  const auto open = [&] {
    const std::lock_guard turn{end.turn};
    return end.receiver.file_descriptor();
  };
  return without_gil(open).value();
}

}  // namespace

void bind_channels(py::module_& module) {
  py::class_<SendingEnd>(module, "SendingEnd")
      .def(py::init([](const std::shared_ptr<Member>& member, const std::string& channel,
                       std::size_t depth, bool drop_oldest) {
        const SenderOptions options{depth, drop_oldest ? WhenFull::drop_oldest : WhenFull::wait};
        const auto open = [&, &pool = member->pool()] { return pool.sender(channel, options); };
        return SendingEnd{member, without_gil(open).value()};
      }))
      .def("send", send)
      .def("backlog", [](const SendingEnd& self) { return self.sender.backlog(); })
      .def("interrupt", [](SendingEnd& self) { self.sender.interrupt(); });

  py::class_<ReceivingEnd>(module, "ReceivingEnd")
      .def(py::init([](const std::shared_ptr<Member>& member, const std::string& channel,
                       bool shared, std::size_t senders) {
        const ReceiverOptions options{
            .shared = shared, .senders = senders, .keep_open = senders == 0};
        const auto open = [&, &pool = member->pool()] { return pool.receiver(channel, options); };
        Receiver receiver = without_gil(open).value();
        return new ReceivingEnd{member, std::move(receiver)};
      }))
      .def("receive", receive)
      .def("fileno", file_descriptor)
      .def("backlog", [](const ReceivingEnd& self) { return self.receiver.backlog(); })
      .def("interrupt", [](ReceivingEnd& self) { self.receiver.interrupt(); });
}

}  // namespace pinyard::python
