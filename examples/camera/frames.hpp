// A camera hands frames of varying size to two workers, without copying them. Start the three in
// any order, kill any of them with SIGKILL, and start it again:
//
//   camera-worker /dev/shm/frames left &
//   camera-worker /dev/shm/frames right &
//   camera /dev/shm/frames
//
// No frame is processed twice, and a death costs only the frame that the process had in hand.
// `pinyard stat /dev/shm/frames --watch` shows them at work. Remove the file when you are done.
#pragma once

#include <cstdint>
#include <string_view>
#include <utility>

#include <pinyard/pool.hpp>

// Each block begins with this. A byte for each pixel follows.
struct FrameHeader {
  std::int64_t time;  // in microseconds; it tells frames apart, even across restarts
  unsigned width;
  unsigned height;
};

// A pool with a path outlives its members, so whoever comes first makes it.
inline pinyard::Pool join_pool(std::string_view path) {
  auto joined = pinyard::Pool::create({.size = 16 << 20, .path = path});
  if (!joined && joined.error().code() == pinyard::Errc::busy) joined = pinyard::Pool::open(path);
  pinyard::Pool pool = std::move(joined).value();
  pool.reclaim().value();  // frees what this process held in an earlier life
  return pool;
}
