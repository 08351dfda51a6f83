#include <vector>

#include <pinyard/pool.hpp>
#include <pinyard/share.hpp>

#include "share/mailbox.hpp"
#include "share/scattered.hpp"

namespace {

using namespace pinyard;

enum class Source { pool, heap };

Block block_of(std::size_t size) {
  Pool pool = Pool::create({.size = size + (8 << 20), .shared = true}).value();
  return pool.allocate(size, 4096).value();
}

// Each side lends its buffer once, as a program that exchanges halos does.
class Reader {
 public:
  Reader(bench::Mailbox& mailbox, std::size_t size, Source source, std::string_view mechanisms)
      : mailbox_{mailbox},
        block_{source == Source::pool ? block_of(size) : Block{}},
        heap_{size},
        incoming_{size},
        endpoint_{Endpoint::create({.mechanisms = mechanisms, .allow_any_ptracer = true}).value()},
        loan_{endpoint_.share(outgoing(), Access::remote_read).value()},
        peer_{endpoint_.connect(mailbox.exchange(endpoint_.address())).value()},
        handle_{mailbox.exchange(loan_.handle())} {}

  std::span<std::byte> outgoing() const {
    return block_ ? block_.buffer().writable_bytes() : heap_.bytes();
  }
  void send() { mailbox_.signal(); }
  std::span<const std::byte> receive() {
    mailbox_.await();
    peer_.read(handle_, 0, incoming_.bytes()).value();
    return incoming_.bytes();
  }

 private:
  bench::Mailbox& mailbox_;
  Block block_;
  bench::HeapBuffer heap_;
  bench::HeapBuffer incoming_;
  Endpoint endpoint_;
  Export loan_;
  Peer peer_;
  Wire handle_;
};

void pool(benchmark::State& state) { bench::run_ping_pong<Reader>(state, Source::pool, ""); }
void heap(benchmark::State& state) { bench::run_ping_pong<Reader>(state, Source::heap, ""); }
void relay(benchmark::State& state) { bench::run_ping_pong<Reader>(state, Source::heap, "relay"); }
BENCHMARK(pool)->Apply(bench::ping_pong_sizes);
BENCHMARK(heap)->Apply(bench::ping_pong_sizes);
BENCHMARK(relay)->Apply(bench::ping_pong_sizes);

// Maps each of `count` blocks in turn. A connection to oneself takes the same path as any other.
void map_blocks(benchmark::State& state, std::size_t count, std::size_t size) {
  const Block blocks = block_of(count * size);
  Endpoint endpoint = Endpoint::create().value();
  Peer peer = endpoint.connect(endpoint.address()).value();
  std::vector<Export> loans(count);
  std::vector<Wire> handles(count);
  for (std::size_t i = 0; i < count; ++i) {
    const Buffer block = blocks.buffer().slice(i * size, size).value();
    loans[i] = endpoint.share(block, Access::remote_read).value();
    handles[i] = loans[i].handle();
  }
  peer.map(handles[0], Access::remote_read).value();
  while (state.KeepRunningBatch(static_cast<benchmark::IterationCount>(count))) {
    for (const Wire handle : handles) {
      auto view = peer.map(handle, Access::remote_read);
      benchmark::DoNotOptimize(view.value().buffer().address());
    }
  }
}

void map(benchmark::State& state) { map_blocks(state, 1, state.range(0)); }
void map_many(benchmark::State& state) { map_blocks(state, state.range(0), 4096); }
BENCHMARK(map)->Arg(4 << 10)->Arg(256 << 20);
BENCHMARK(map_many)->Arg(1000);

void copy_lists(benchmark::State& state, int flags) {
  using bench::Scattered;
  const Scattered work{static_cast<std::size_t>(state.range(0)), flags};
  Endpoint endpoint = Endpoint::create({.mechanisms = "mapped,cma"}).value();
  const Export loan =
      endpoint.share(work.arena, Access::remote_read | Access::remote_write).value();
  Peer peer = endpoint.connect(endpoint.address()).value();
  // Each call first fills in its list, as a caller must.
  std::vector<Piece> list(Scattered::pieces);
  for (std::size_t i = 0; i < list.size(); ++i) list[i].local = {work.here(i), work.size};
  work.run(state, [&](std::size_t first) {
    for (Piece& piece : list) piece.offset = work.offsets[first++];
    ((flags & Scattered::writes) != 0 ? peer.write(loan.handle(), list)
                                      : peer.read(loan.handle(), list))
        .value();
  });
}
const bool lists_registered = bench::register_scattered(copy_lists);

}  // namespace
