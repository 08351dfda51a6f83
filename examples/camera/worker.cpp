// Prints the size and checksum of each frame that comes down its channel. See frames.hpp.
#include <chrono>
#include <cinttypes>
#include <cstdio>
#include <cstring>
#include <span>
#include <stdexcept>

#include "frames.hpp"

using namespace pinyard;

void process(std::span<const std::byte> bytes) {
  FrameHeader frame{};
  std::memcpy(&frame, bytes.data(), sizeof frame);
  unsigned checksum = 0;
  for (const std::byte pixel : bytes.subspan(sizeof frame)) {
    checksum = checksum * 31 + std::to_integer<unsigned>(pixel);
  }
  std::printf("%" PRId64 " %u x %u %u\n", frame.time, frame.width, frame.height, checksum);
  std::fflush(stdout);
}

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument{"usage: camera-worker POOL left|right"};
  Pool pool = join_pool(argv[1]);
  Receiver frames = pool.receiver(argv[2]).value();  // carries on where a dead worker stopped
  // While the channel has a sender, receive() waits for the camera's return rather than say `gone`.
  const Sender keep_open = pool.sender(argv[2]).value();
  for (;;) {
    const Block block = frames.receive(std::chrono::nanoseconds::max()).value();
    process(block.buffer().bytes());
  }
} catch (const std::exception& failure) {
  std::fprintf(stderr, "camera-worker: %s\n", failure.what());
  return 1;
}
