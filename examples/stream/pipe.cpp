// The same job through a pipe, for comparison.

#include "stream.hpp"

Sent send_through_pipe(const Job& job) {
  Partner receiver{"--drain", job};
  Progress progress{job.size};
  std::vector<std::byte> block(block_size);
  while (progress.bytes() < job.size) {
    const std::size_t filled = fill(
        block, job, progress.bytes(), receiver,
        [&](std::span<std::byte> bytes) { return ::read(job.in, bytes.data(), bytes.size()); });
    if (filled == 0) break;
    receiver.pour(std::span{block}.first(filled));
    progress.add(filled);
  }
  receiver.finish();
  return {progress.bytes(), progress.seconds(), nullptr, {}};
}

void receive_through_pipe(const Consumer& consume) {
  std::vector<std::byte> block(block_size);
  while (const std::size_t count = std::fread(block.data(), 1, block.size(), stdin)) {
    consume(std::span{block}.first(count));
  }
  if (std::ferror(stdin) != 0) throw_errno("cannot read the pipe");
}
