#include <cstring>

#include <pinyard/pool.hpp>

#include "pool/cases.hpp"

namespace bench {
namespace {

using pinyard::Pool;

constexpr std::chrono::seconds patience{60};

struct PoolHeap {
  using Block = pinyard::Block;

  Pool pool = Pool::create({.size = heap_size, .shared = true}).value();
  pinyard::Wire descriptor = pool.descriptor();

  [[gnu::always_inline]] Block allocate(std::size_t size) { return pool.allocate(size).value(); }
  [[gnu::always_inline]] static void free(Block& block) { block.reset(); }
  static std::uintptr_t address(const Block& block) { return block.buffer().address(); }
  PoolHeap join() const { return {Pool::attach(descriptor).value()}; }
};

void freed_by_receiver(benchmark::State& state) {
  PoolHeap heap;
  const Partner partner{[&](auto ready) {
    pinyard::Receiver receiver = heap.join().pool.receiver("blocks").value();
    ready();
    while (receiver.receive(patience)) {
    }
  }};
  pinyard::Sender sender = heap.pool.sender("blocks").value();
  for (auto _ : state) {
    pinyard::Block block = heap.allocate(small_size());
    sender.send(block, patience).value();
  }
}

struct ChannelLine {
  struct End {
    PoolHeap heap;
    pinyard::Sender sender;
    pinyard::Receiver receiver;

    void send(const Message& message) {
      pinyard::Block block = heap.allocate(sizeof message);
      std::memcpy(block.buffer().writable_bytes().data(), &message, sizeof message);
      sender.send(block, patience).value();
    }
    Message receive() {
      Message message;
      std::memcpy(&message, receiver.receive(patience).value().buffer().bytes().data(),
                  sizeof message);
      return message;
    }
  };

  End end(int side) const {
    End made{heap.join()};
    made.sender = made.heap.pool.sender(side == 0 ? "out" : "back").value();
    made.receiver = made.heap.pool.receiver(side == 0 ? "back" : "out").value();
    return made;
  }

  PoolHeap heap;
};

[[maybe_unused]] const bool added = add_cases_of_shared_heap<PoolHeap>() &&
                                    add("freed_by_receiver", freed_by_receiver) &&
                                    add("round_trip", round_trip<ChannelLine>);

}  // namespace
}  // namespace bench
