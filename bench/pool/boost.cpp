#include <boost/interprocess/ipc/message_queue.hpp>
#include <boost/interprocess/managed_shared_memory.hpp>
#include <boost/lockfree/spsc_queue.hpp>
#include <chrono>
#include <cstring>
#include <memory>
#include <string>

#include "pool/cases.hpp"

namespace bench {
namespace {

namespace ipc = boost::interprocess;

// The allocator of managed_shared_memory, over a mapping that the size of /dev/shm does not limit.
struct SegmentHeap {
  using Block = void*;
  using Manager = ipc::managed_shared_memory::segment_manager;

  static inline void* const memory = shared_memory(heap_size);
  Manager* manager = new (memory) Manager{heap_size};

  // Its headers lie between the blocks, and their first touch is not what is being compared.
  static void warm_up() {
    static const int refused = ::madvise(memory, heap_size, MADV_POPULATE_WRITE);
    require(refused == 0, "madvise");
  }

  Block allocate(std::size_t size) const { return manager->allocate(size); }
  void free(Block block) const { manager->deallocate(block); }
  static Block address(Block block) { return block; }
  SegmentHeap join() const { return *this; }
};

// The blocks travel by the fastest queue that Boost has, with as much room as a channel.
void freed_by_receiver(benchmark::State& state) {
  using Queue = boost::lockfree::spsc_queue<void*, boost::lockfree::capacity<1024>>;
  const SegmentHeap heap;
  auto* queue = new (shared_memory(sizeof(Queue))) Queue;
  const Partner partner{[&](auto ready) {
    ready();
    for (;;) queue->consume_one([&](void* block) { heap.free(block); });
  }};
  for (auto _ : state) {
    void* const block = allocate_and_write(heap, small_size());
    while (!queue->push(block)) {
    }
  }
}

// On small pages, as in a pool that asks for no others.
std::chrono::duration<double> time_first_touch() {
  void* const memory = shared_memory(4 * touched_size);
  auto* const manager = new (memory) SegmentHeap::Manager{4 * touched_size};
  const auto start = std::chrono::steady_clock::now();
  std::memset(manager->allocate(touched_size), 1, touched_size);
  const auto time = std::chrono::steady_clock::now() - start;
  ::munmap(memory, 4 * touched_size);
  return time;
}

struct QueueLine {
  struct End {
    ipc::message_queue& out;
    ipc::message_queue& in;

    void send(const Message& message) { out.send(&message, sizeof message, 0); }
    Message receive() {
      Message message;
      std::size_t size = 0;
      unsigned priority = 0;
      in.receive(&message, sizeof message, size, priority);
      return message;
    }
  };

  static std::unique_ptr<ipc::message_queue> make_queue() {
    const std::string name = "pinyard-bench-" + std::to_string(::getpid());
    auto queue =
        std::make_unique<ipc::message_queue>(ipc::create_only, name.c_str(), 1024, sizeof(Message));
    ipc::message_queue::remove(name.c_str());
    return queue;
  }

  End end(int side) { return {*queues[side], *queues[1 - side]}; }

  std::array<std::unique_ptr<ipc::message_queue>, 2> queues{make_queue(), make_queue()};
};

[[maybe_unused]] const bool added =
    add_cases_of_shared_heap<SegmentHeap>() && add_first_touch<time_first_touch>() &&
    add("freed_by_receiver", freed_by_receiver) && add("round_trip", round_trip<QueueLine>);

}  // namespace
}  // namespace bench
