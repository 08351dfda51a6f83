// Takes about 100 frames a second, and gives each to every consumer. See frames.hpp.
#include <chrono>
#include <cinttypes>
#include <cstdio>
#include <cstring>
#include <span>
#include <stdexcept>
#include <thread>
#include <vector>

#include "frames.hpp"

using namespace pinyard;
using namespace std::chrono_literals;

// Stands for a sensor that follows a moving region of interest.
FrameHeader next_frame() {
  const std::int64_t time = std::chrono::steady_clock::now().time_since_epoch() / 1us;
  return {time, 64 + static_cast<unsigned>(time % 577), 48 + static_cast<unsigned>(time % 433)};
}

void expose(const FrameHeader& frame, std::span<std::byte> pixels) {
  for (std::size_t at = 0; at < pixels.size(); ++at) {
    pixels[at] = static_cast<std::byte>((frame.time + at) % 251);
  }
  std::this_thread::sleep_for(10ms);
}

// A camera cannot wait: false if the pool is full.
bool shoot(const FrameHeader& frame, Pool& pool, std::span<Sender> senders) {
  const Result<Block> block = allocate_message(
      pool, {.header_size = sizeof frame, .payload_size = std::size_t{frame.width} * frame.height});
  if (!block && block.error().code() == Errc::exhausted) {
    std::this_thread::sleep_for(10ms);
    return false;
  }
  const MessageParts parts = message_parts(block.value()).value();
  std::memcpy(parts.header.writable_bytes().data(), &frame, sizeof frame);
  expose(frame, parts.payload.writable_bytes());
  for (Sender& sender : senders) {
    Block clone = block->clone().value();  // the pixels are freed with the last clone
    sender.send(clone, 0s).value();
  }
  return true;
}

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument{"usage: camera POOL"};
  Pool pool = join_pool(argv[1]);
  std::vector<Sender> senders;
  senders.reserve(consumers.size());
  for (const Consumer& consumer : consumers) {
    const SenderOptions newest{.depth = consumer.depth, .when_full = WhenFull::drop_oldest};
    senders.push_back(pool.sender(consumer.channel, newest).value());
  }
  for (;;) {
    const FrameHeader frame = next_frame();
    std::printf("%" PRId64 " %s\n", frame.time, shoot(frame, pool, senders) ? "sent" : "skipped");
    std::fflush(stdout);
  }
} catch (const std::exception& failure) {
  std::fprintf(stderr, "camera: %s\n", failure.what());
  return 1;
}
