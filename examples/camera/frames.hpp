// A camera gives each frame to three consumers, without copying it. One of them is slow, and sees
// only the newest frames; it holds up neither the camera nor the others. Start the four in any
// order, kill any of them with SIGKILL, and start it again:
//
//   camera-worker /dev/shm/frames display &
//   camera-worker /dev/shm/frames record &
//   camera-worker /dev/shm/frames detect 50 &      # takes 50 ms for a frame
//   camera /dev/shm/frames
//
// Start a second `detect`, and the two share its work. No consumer gets a frame twice, and a death
// costs only the frame that the process had in hand.
// `pinyard stat /dev/shm/frames --watch` shows them at work. Remove the file when you are done.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include <pinyard/message.hpp>
#include <pinyard/pool.hpp>

struct Consumer {
  std::string_view channel;
  std::size_t depth;  // so many frames wait for it; older ones are dropped
};

inline constexpr std::array consumers{Consumer{"display", 2}, Consumer{"record", 24},
                                      Consumer{"detect", 1}};

// The header of each message. Its payload has a byte for each pixel, and begins on a page.
struct FrameHeader {
  std::int64_t time;  // in microseconds; it tells frames apart, even across restarts
  unsigned width;
  unsigned height;
};

// A pool with a path outlives its members, so whoever comes first makes it.
inline pinyard::Pool join_pool(std::string_view path) {
  pinyard::Pool pool = pinyard::Pool::join_or_create({.size = 16 << 20, .path = path}).value();
  pool.reclaim().value();  // frees what this process held in an earlier life
  return pool;
}
