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

[[maybe_unused]] const bool added =
    add_cases_of_shared_heap<PoolHeap>() && add("freed_by_receiver", freed_by_receiver);

}  // namespace
}  // namespace bench
