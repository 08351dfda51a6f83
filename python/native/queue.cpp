// Moves Python's buffers into and out of a TicketQueue.
#include "bindings.hpp"
#include "reference.hpp"
#include "ticket_queue.hpp"

namespace pinyard::python {
namespace {

using namespace std::chrono_literals;
using Part = TicketQueue::Part;

// One process's end of a queue. `home` has the ring and the pickles. Buffers go to `data`, which
// may be the same pool, while that has room.
class QueueEnd {
 public:
  QueueEnd(std::shared_ptr<Member> home, std::shared_ptr<Member> data, std::size_t place)
      : home_{std::move(home)}, data_{std::move(data)}, place_{place} {}
  QueueEnd(const QueueEnd&) = delete;
  QueueEnd& operator=(const QueueEnd&) = delete;

  // Messages that nobody can get any more must not stay in a pool that outlives the queue.
  ~QueueEnd() {
    if (!presence_ || !home_->has_joined() || !data_->join()) return;
    if (home_->pool().stats().members == 1) (void)queue().discard({1s});
  }

  // Holding a block makes each forked child a member at once, so that it is counted above.
  void discard_when_last() { presence_ = Slice::of(home_, home_->allocate(1, {}).value(), 0, 1); }

  bool put(const py::list& pickle, const py::list& buffers, py::handle seconds) {
    const nanoseconds timeout = to_timeout(seconds);
    const auto start = std::chrono::steady_clock::now();
    const auto left = [&] {
      return std::max<nanoseconds>(timeout - (std::chrono::steady_clock::now() - start), 0ns);
    };
    std::vector<HeldBuffer> pieces;
    for (const py::handle piece : pickle) pieces.emplace_back(piece);
    std::vector<Part> message;
    if (!add(message, copy(pieces, left()))) return false;
    for (const py::handle buffer : buffers) {
      if (!add(message, refer_or_copy(HeldBuffer{buffer}, left()))) return false;
    }
    return succeeds(run(left(), [&](TicketQueue& queue, TicketQueue::Waits waits) {
      return queue.push(message, waits);
    }));
  }

  // The pickle and its buffers, or an empty list.
  py::list get(py::handle seconds) {
    std::vector<Part> message;
    nanoseconds waited{};
    const auto pop = [&](TicketQueue& queue, TicketQueue::Waits waits) {
      waited += waits.for_others;
      if (waited >= 1s && got_since_trim_ >= 256 << 20) trim();
      return queue.pop(message, waits);
    };
    py::list parts;
    if (!succeeds(run(to_timeout(seconds), pop))) return parts;
    for (Part& part : message) {
      if (!part.in_data_pool) got_since_trim_ += part.size;
      if (&part == message.data() && part.size < large_size) {
        parts.append(to_bytes(part.block.buffer().bytes()));
      } else {
        parts.append(Slice::of(part.in_data_pool ? data_ : home_, std::move(part.block),
                               part.offset, part.size));
      }
    }
    return parts;
  }

  std::size_t size() { return queue().size(); }

  void discard() {
    (void)run({}, [](TicketQueue& queue, auto waits) { return queue.discard(waits); });
  }

 private:
  TicketQueue queue() { return {home_->pool(), data_->pool(), place_}; }

  // The lock is never awaited with the GIL, nor the GIL with the lock. Even a call that must not
  // block outwaits a holder that was preempted.
  template <class Operation>
  Result<void> run(nanoseconds timeout, Operation operation) {
    TicketQueue shared = queue();
    Result<void> result = operation(shared, TicketQueue::Waits{});
    if (result) return result;
    if (result.error().code() != Errc::busy &&
        (result.error().code() != Errc::timed_out || timeout.count() == 0)) {
      return result;
    }
    return wait_for(timeout, [&](nanoseconds wait) -> Result<void> {
      Result<void> next = operation(shared, TicketQueue::Waits{500ms, wait});
      if (next || next.error().code() != Errc::busy) return next;
      return Error{Errc::timed_out, next.error().message()};
    });
  }

  template <class T>
  static bool succeeds(const Result<T>& result) {
    if (result || result.error().code() == Errc::timed_out) return result.has_value();
    throw BadResultAccess{result.error()};
  }

  static bool add(std::vector<Part>& message, Result<Part> part) {
    if (!succeeds(part)) return false;
    message.push_back(std::move(*part));
    return true;
  }

  Result<Part> copy(std::span<const HeldBuffer> pieces, nanoseconds timeout) {
    // Unlike a call that does not wait, this tells a full pool from one that is too small.
    Result<Block> block = home_->copy(pieces, std::max(timeout, 1ns));
    if (!block) return block.error();
    const std::size_t size = block->buffer().size();
    return Part{std::move(*block), 0, size};
  }

  Result<Part> refer_or_copy(const HeldBuffer& buffer, nanoseconds timeout) {
    const bool separate = data_ != home_;
    const std::size_t size = buffer.bytes().size();
    for (const Member* member : {data_.get(), home_.get()}) {
      const std::optional<Slice> slice = Slice::find(member, buffer.bytes());
      if (!slice) continue;
      if (Result<Block> clone = slice->reference->block.clone()) {
        return Part{std::move(*clone), slice->offset, size, member != home_.get()};
      }
    }
    if (separate) {
      if (Result<Block> block = data_->copy({&buffer, 1}, {})) {
        return Part{std::move(*block), 0, size, true};
      }
    }
    Result<Part> part = copy({&buffer, 1}, timeout);
    if (part) part->size = size;
    return part;
  }

  // An idle consumer gives back the pages of a burst. Without the GIL.
  void trim() noexcept {
    got_since_trim_ = 0;
    (void)home_->pool().trim();
  }

  std::shared_ptr<Member> home_;
  std::shared_ptr<Member> data_;
  std::size_t place_;
  std::optional<Slice> presence_;
  std::atomic<std::size_t> got_since_trim_{0};
};

}  // namespace

void bind_queue(py::module_& module) {
  module.def("create_queue", [](Member& home, std::size_t limit) {
    return TicketQueue::create(home.pool(), limit).value();
  });
  py::class_<QueueEnd>(module, "QueueEnd")
      .def(py::init<std::shared_ptr<Member>, std::shared_ptr<Member>, std::size_t>())
      .def("discard_when_last", &QueueEnd::discard_when_last)
      .def("put", &QueueEnd::put)
      .def("get", &QueueEnd::get)
      .def("size", &QueueEnd::size)
      .def("discard", &QueueEnd::discard);
}

}  // namespace pinyard::python
