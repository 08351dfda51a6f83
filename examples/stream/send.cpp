// The sending process: reads the input straight into blocks of a shared pool, and hands them over.
// Result::value() throws on failure; main() prints the message.

#include <liburing.h>

#include <memory>
#include <utility>

#include <pinyard/pinyard.hpp>
#include <pinyard/registrars/mlock.hpp>
#include <pinyard/registrars/uring.hpp>

#include "stream.hpp"

using namespace std::chrono_literals;

namespace {

constexpr std::size_t pool_size = 4 << 20;  // pinned, so within an ordinary user's 8 MiB of memlock

// The pool is full when the receiver is behind.
pinyard::Block next_block(pinyard::Pool& pool, Partner& receiver) {
  for (;;) {
    auto block = pool.allocate(block_size, 0, 100ms);
    if (block || block.error().code() != pinyard::Errc::timed_out) return std::move(block).value();
    receiver.check_alive();
  }
}

// read(bytes, key) fills the start of `bytes`, which are registered under `key`.
template <class Key, class Read>
Sent send_blocks(const Job& job, pinyard::Cache<Key> cache, const char* method, Read read) {
  auto pool = pinyard::Pool::create({.size = pool_size, .shared = true}).value();
  auto channel = pool.sender("stream").value();
  Partner receiver{"--receive", job};
  receiver.tell(pool.descriptor());

  Progress progress{job.size};
  for (std::size_t filled = block_size; filled == block_size;) {
    pinyard::Block block = next_block(pool, receiver);
    // Only the first use of an address pins it. After that this is a hit, of a few nanoseconds.
    auto pinned = cache.acquire(block.buffer(), pinyard::Access::local_write).value();
    filled = fill(block.buffer().writable_bytes(), job, progress.bytes(), receiver,
                  [&](std::span<std::byte> bytes) { return read(bytes, pinned.key()); });
    pinned.reset();
    if (filled == 0) break;
    if (filled < block_size) block.resize(filled).value();
    channel.send(block, 1s).value();  // a channel has room for more blocks than this pool
    progress.add(filled);
  }
  channel.reset();
  receiver.finish(progress.bytes());
  return {progress.bytes(), progress.seconds(), method, cache.stats()};
}

ssize_t read_fixed(io_uring& ring, int in, std::span<std::byte> bytes, int slot) {
  constexpr std::uint64_t current_position = -1;
  io_uring_prep_read_fixed(io_uring_get_sqe(&ring), in, bytes.data(),
                           static_cast<unsigned>(bytes.size()), current_position, slot);
  io_uring_cqe* done = nullptr;
  int result = io_uring_submit(&ring);
  while (result >= 0 && (result = io_uring_wait_cqe(&ring, &done)) == -EINTR) result = 0;
  if (result == 0) {
    result = done->res;
    io_uring_cqe_seen(&ring, done);
  }
  errno = -result;
  return result;
}

}  // namespace

Sent send_through_pool(const Job& job) {
  io_uring ring{};
  const int status = io_uring_queue_init(1, &ring, 0);
  const std::unique_ptr<io_uring, void (*)(io_uring*)> closer{status == 0 ? &ring : nullptr,
                                                              io_uring_queue_exit};
  auto registrar = status == 0 ? pinyard::UringRegistrar::create(ring, 64)
                               : pinyard::pin_error("io_uring_setup", -status);
  if (registrar) {
    return send_blocks(job, pinyard::make_cache(*std::move(registrar)).value(), "io_uring",
                       [&](auto bytes, int slot) { return read_fixed(ring, job.in, bytes, slot); });
  }
  if (static bool said = false; !std::exchange(said, true)) {
    std::fprintf(stderr, "io_uring is not available (%s); using the mlock registrar\n",
                 std::strerror(registrar.error().native()));
  }
  return send_blocks(job, pinyard::make_cache(pinyard::MlockRegistrar{}).value(), "mlock",
                     [&](auto bytes, auto) { return ::read(job.in, bytes.data(), bytes.size()); });
}
