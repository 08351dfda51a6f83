// The same work in a process without pinyard.
#include "watch/cases.hpp"
#include "watch/pinned_read.hpp"

namespace {

struct NoCache {
  static void use(void* /*address*/, std::size_t /*size*/) {}
};

// Updating a slot is the cheapest way that io_uring has to register a buffer.
void register_for_each_read(benchmark::State& state) {
  bench::PinnedRead reader{static_cast<std::size_t>(state.range(0))};
  const auto set_slot = [&](iovec buffer) {
    if (io_uring_register_buffers_update_tag(&reader.ring(), 0, &buffer, nullptr, 1) < 0) {
      throw std::runtime_error("cannot register the buffer");
    }
  };
  io_uring_register_buffers_sparse(&reader.ring(), 1);
  for ([[maybe_unused]] auto round : state) {
    set_slot(reader.buffer());
    reader.read_into(0);
    set_slot({});
  }
}

const bool unrelated = bench::register_unrelated_cases<NoCache>();
BENCHMARK(register_for_each_read)
    ->Name("read")
    ->Arg(bench::small_buffer)
    ->Arg(bench::large_buffer)
    ->UseRealTime();

}  // namespace
