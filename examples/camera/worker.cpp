// Prints the size and checksum of each frame that comes down its channel. See frames.hpp.
#include <algorithm>
#include <charconv>
#include <chrono>
#include <cinttypes>
#include <cstdio>
#include <cstring>
#include <stdexcept>
#include <string_view>
#include <thread>

#include "frames.hpp"

using namespace pinyard;

void process(const MessageParts& parts) {
  FrameHeader frame{};
  std::memcpy(&frame, parts.header.bytes().data(), sizeof frame);
  unsigned checksum = 0;
  for (const std::byte pixel : parts.payload.bytes()) {
    checksum = checksum * 31 + std::to_integer<unsigned>(pixel);
  }
  std::printf("%" PRId64 " %u x %u %u\n", frame.time, frame.width, frame.height, checksum);
  std::fflush(stdout);
}

std::chrono::milliseconds milliseconds_in(std::string_view text) {
  unsigned count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc{} || end != text.data() + text.size()) {
    throw std::invalid_argument{"the time for a frame is a whole number of milliseconds"};
  }
  return std::chrono::milliseconds{count};
}

int main(int argc, char** argv) try {
  if (argc < 3 || argc > 4 || std::ranges::count(consumers, argv[2], &Consumer::channel) == 0) {
    throw std::invalid_argument{"usage: camera-worker POOL display|record|detect [MILLISECONDS]"};
  }
  const auto time_for_a_frame = milliseconds_in(argc == 4 ? argv[3] : "0");
  Pool pool = join_pool(argv[1]);
  Receiver frames = pool.receiver(argv[2], {.shared = true}).value();
  for (;;) {
    const Block block = frames.receive(std::chrono::nanoseconds::max()).value();
    std::this_thread::sleep_for(time_for_a_frame);
    process(message_parts(block).value());
  }
} catch (const std::exception& failure) {
  std::fprintf(stderr, "camera-worker: %s\n", failure.what());
  return 1;
}
