#include <pinyard/pool.hpp>

#include "pool/cases.hpp"

namespace bench {
namespace {

using pinyard::Pool;

constexpr std::chrono::seconds patience{60};

struct PoolHeap {
  using Block = pinyard::Block;

  // One pool serves all the runs of a program, as one segment does for Boost.
  static Pool& standing() {
    static Pool made = Pool::create({.size = heap_size, .shared = true}).value();
    return made;
  }
  static inline Pool joined;

  Pool& pool = standing();
  pinyard::Wire descriptor = pool.descriptor();

  // The first touch of a page is not what is being compared.
  static void warm_up() {
    static const int refused =
        ::madvise(standing().extent().writable_bytes().data(), heap_size, MADV_POPULATE_WRITE);
    require(refused == 0, "madvise");
  }

  [[gnu::always_inline]] Block allocate(std::size_t size) { return pool.allocate(size).value(); }
  [[gnu::always_inline]] static void free(Block& block) { block.reset(); }
  static std::uintptr_t address(const Block& block) { return block.buffer().address(); }
  PoolHeap join() const { return {joined = Pool::attach(descriptor).value()}; }
};

void freed_by_receiver(benchmark::State& state) {
  PoolHeap heap;
  pinyard::Sender sender = heap.pool.sender("blocks").value();
  const Partner partner{[&](auto ready) {
    pinyard::Receiver receiver = heap.join().pool.receiver("blocks").value();
    ready();
    while (receiver.receive(patience)) {
    }
  }};
  for (auto _ : state) {
    pinyard::Block block = allocate_and_write(heap, small_size());
    sender.send(block, patience).value();
  }
}

[[maybe_unused]] const bool added =
    add_cases_of_shared_heap<PoolHeap>() && add("freed_by_receiver", freed_by_receiver);

}  // namespace
}  // namespace bench
