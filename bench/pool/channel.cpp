#include <poll.h>

#include <cstring>
#include <optional>
#include <string>
#include <vector>

#include <pinyard/pool.hpp>

#include "pool/channel_cases.hpp"

namespace bench {
namespace {

using pinyard::Block;
using pinyard::Pool;
using pinyard::Receiver;
using pinyard::Sender;

constexpr std::chrono::seconds longest_wait{60};

struct ChannelPool {
  Pool home = Pool::create({.size = 256 << 20, .shared = true}).value();
  pinyard::Wire descriptor = home.descriptor();

  [[nodiscard]] Pool join() const { return Pool::attach(descriptor).value(); }
};

template <class T>
T value_in(const Block& block) {
  T value;
  std::memcpy(&value, block.buffer().bytes().data(), sizeof value);
  return value;
}

struct Writer {
  Writer(Pool member, const std::string& channel)
      : pool{std::move(member)}, sender{pool.sender(channel).value()} {}

  template <class T>
  void send(const T& value) {
    Block block = pool.allocate(sizeof value).value();
    std::memcpy(block.buffer().writable_bytes().data(), &value, sizeof value);
    sender.send(block, longest_wait).value();
  }

  Pool pool;
  Sender sender;
};

enum class Waiting { in_receive, by_polling, in_poll };

template <Waiting waiting>
struct ChannelLine : ChannelPool {
  struct End : Writer {
    End(Pool member, int side)
        : Writer{std::move(member), std::to_string(side)},
          receiver{pool.receiver(std::to_string(1 - side)).value()} {
      if (waiting == Waiting::by_polling) core.emplace(side);
      if (waiting == Waiting::in_poll) readable.fd = receiver.file_descriptor().value();
    }

    Message receive() {
      if (waiting == Waiting::in_receive)
        return value_in<Message>(receiver.receive(longest_wait).value());
      for (;;) {
        if (waiting == Waiting::in_poll) require(::poll(&readable, 1, -1) == 1, "poll");
        if (const auto block = receiver.receive({})) return value_in<Message>(*block);
      }
    }

    Receiver receiver;
    pollfd readable{-1, POLLIN, 0};
    std::optional<OnCore> core;
  };

  [[nodiscard]] End end(int side) const { return {join(), side}; }
};

struct ChannelFunnel : ChannelPool {
  [[nodiscard]] Writer writer() const { return {join(), "all"}; }
  Message read() { return value_in<Message>(receiver.receive(longest_wait).value()); }

  Receiver receiver = home.receiver("all").value();
};

struct ChannelBroadcast : ChannelPool {
  struct Consumer : Writer {
    Consumer(Pool member, int index)
        : Writer{std::move(member), "answers"},
          frames{pool.receiver(std::to_string(index)).value()} {}

    void answer() {
      const auto number = value_in<std::uint64_t>(frames.receive(longest_wait).value());
      send(number);
    }

    Receiver frames;
  };

  struct Producer {
    void publish(std::uint64_t number) {
      Block frame = pool.allocate(frame_size).value();
      std::memcpy(frame.buffer().writable_bytes().data(), &number, sizeof number);
      for (Sender& consumer : std::span{consumers}.first(consumers.size() - 1)) {
        Block own = frame.clone().value();
        consumer.send(own, longest_wait).value();
      }
      consumers.back().send(frame, longest_wait).value();
    }
    std::uint64_t await_answer() {
      return value_in<std::uint64_t>(answers.receive(longest_wait).value());
    }

    Pool& pool;
    std::array<Sender, consumer_count> consumers{pool.sender("0").value(), pool.sender("1").value(),
                                                 pool.sender("2").value()};
    Receiver answers = pool.receiver("answers").value();
  };

  [[nodiscard]] Consumer consumer(int index) const { return {join(), index}; }
  Producer producer() { return {home}; }
};

void frame_to_processes(benchmark::State& state) {
  ChannelBroadcast broadcast;
  const auto consumers = start_consumers(broadcast);
  auto producer = broadcast.producer();
  publish_frames(state, producer, [] {});
}

// Allocates, writes, sends, receives, reads and frees 256 blocks, in one member and another.
template <bool as_parts>
void many_blocks(benchmark::State& state) {
  ChannelFunnel funnel;
  Writer writer = funnel.writer();
  std::vector<Block> blocks(256);
  for (auto _ : state) {
    for (Block& block : blocks) {
      block = writer.pool.allocate(sizeof(Message)).value();
      std::memset(block.buffer().writable_bytes().data(), 1, sizeof(Message));
      if (!as_parts) writer.sender.send(block, longest_wait).value();
    }
    if (as_parts) {
      writer.sender.send(blocks, longest_wait).value();
      const auto parts = funnel.receiver.receive_parts(longest_wait);
      for (const Block& part : parts.value()) {
        benchmark::DoNotOptimize(value_in<Message>(part));
      }
    } else {
      for (std::size_t count = 0; count < blocks.size(); ++count)
        benchmark::DoNotOptimize(funnel.read());
    }
  }
}

// The channel's own work: the same 256 blocks are sent and received again and again.
template <bool as_parts>
void same_blocks(benchmark::State& state) {
  ChannelFunnel funnel;
  Sender sender = funnel.home.sender("all").value();
  std::vector<Block> blocks(256);
  for (Block& block : blocks) block = funnel.home.allocate(sizeof(Message)).value();
  for (auto _ : state) {
    if (as_parts) {
      sender.send(blocks, longest_wait).value();
      blocks = funnel.receiver.receive_parts(longest_wait).value();
    } else {
      for (Block& block : blocks) sender.send(block, longest_wait).value();
      for (Block& block : blocks) block = funnel.receiver.receive(longest_wait).value();
    }
  }
}

// The time for each message, while the channel fills to this depth and is drained, over and over.
template <std::size_t depth>
void backlog(benchmark::State& state) {
  ChannelFunnel funnel;
  Writer writer = funnel.writer();
  writer.sender = writer.pool.sender("all", {.depth = SIZE_MAX}).value();
  while (state.KeepRunningBatch(depth)) {
    for (std::size_t count = 0; count < depth; ++count) writer.send(Message{});
    for (std::size_t count = 0; count < depth; ++count) benchmark::DoNotOptimize(funnel.read());
  }
}

// Beside 1,000 others.
void inbox_life(benchmark::State& state) {
  Pool pool = Pool::create({.size = std::size_t{2} << 30, .shared = true}).value();
  std::vector<Receiver> others(1000);
  for (Receiver& other : others) other = pool.inbox({.shared = true}).value();
  for (auto _ : state) {
    Receiver inbox = pool.inbox({.shared = true}).value();
    pool.sender(inbox.name()).value().send_empty(longest_wait).value();
    inbox.receive(longest_wait).value();
  }
}

[[maybe_unused]] const bool added_channels =
    add("many_blocks_as_parts", many_blocks<true>) &&
    add("many_blocks_singly", many_blocks<false>) &&
    add("same_blocks_as_parts", same_blocks<true>) &&
    add("same_blocks_singly", same_blocks<false>) && add("backlog_10k", backlog<10'000>) &&
    add("backlog_100k", backlog<100'000>) && add("inbox_life", inbox_life) &&
    add("round_trip", round_trip<ChannelLine<Waiting::in_receive>>) &&
    add("round_trip_polling", round_trip<ChannelLine<Waiting::by_polling>>) &&
    add("one_core", on_one_core<round_trip<ChannelLine<Waiting::in_receive>>>) &&
    add("one_core_poll", on_one_core<round_trip<ChannelLine<Waiting::in_poll>>>) &&
    add("many_senders", many_senders<ChannelFunnel>) &&
    add("frame_to_processes", frame_to_processes) &&
    add("frame_in_one_thread", frame_in_one_thread<ChannelBroadcast>);

}  // namespace
}  // namespace bench
