// Takes about 100 frames a second, and deals them to the workers. See frames.hpp.
#include <chrono>
#include <cinttypes>
#include <cstdio>
#include <cstring>
#include <span>
#include <stdexcept>
#include <thread>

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

// A camera cannot wait: false if the pool or the channel is full.
bool shoot(const FrameHeader& frame, Pool& pool, Sender& worker) {
  Result<Block> block = pool.allocate(sizeof frame + std::size_t{frame.width} * frame.height);
  if (!block && block.error().code() == Errc::exhausted) {
    std::this_thread::sleep_for(10ms);
    return false;
  }
  const std::span<std::byte> bytes = block.value().buffer().writable_bytes();
  std::memcpy(bytes.data(), &frame, sizeof frame);
  expose(frame, bytes.subspan(sizeof frame));
  return worker.send(*block, 0s).has_value();  // a block that was not sent is freed here
}

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument{"usage: camera POOL"};
  Pool pool = join_pool(argv[1]);
  Sender next = pool.sender("left").value();
  Sender other = pool.sender("right").value();
  for (;;) {
    // The workers take turns. While both are away, frames wait in the channel.
    if (other.has_receiver()) std::swap(next, other);
    const FrameHeader frame = next_frame();
    std::printf("%" PRId64 " %s\n", frame.time, shoot(frame, pool, next) ? "sent" : "dropped");
    std::fflush(stdout);
  }
} catch (const std::exception& failure) {
  std::fprintf(stderr, "camera: %s\n", failure.what());
  return 1;
}
