// O_DIRECT reads of 128 KiB, on a single-issuer ring for each thread. The time is the thread's CPU
// time for each read, its system calls included; the wait for the disk is not.
#pragma once

#include <benchmark/benchmark.h>
#include <fcntl.h>
#include <liburing.h>
#include <unistd.h>

#include <cstring>
#include <ctime>
#include <stdexcept>
#include <string>

#include "watch/cases.hpp"

namespace bench {

inline constexpr unsigned read_size = 128 << 10;
inline constexpr unsigned queue_depth = 8;
inline constexpr unsigned file_blocks = 64;

inline double thread_seconds() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return static_cast<double>(now.tv_sec) + static_cast<double>(now.tv_nsec) * 1e-9;
}

// Each block of the file starts with its number.
inline int direct_file(char* scratch) {
  const int file = open("/var/tmp", O_TMPFILE | O_RDWR | O_DIRECT | O_CLOEXEC, 0600);
  for (unsigned block = 0; block < file_blocks; ++block) {
    std::memset(scratch, static_cast<int>(block), read_size);
    if (write(file, scratch, read_size) != read_size) {
      throw std::runtime_error("cannot write a file with O_DIRECT in /var/tmp");
    }
  }
  return file;
}

// Buffers(ring, memory) has prepare(entry, file, to, offset, index) and done(index), where `index`
// is that of the buffer.
template <class Buffers>
void direct_reads(benchmark::State& state) {
  const Mapped memory{std::size_t{queue_depth} * read_size};
  char* const first = static_cast<char*>(memory.data());
  const int file = direct_file(first);
  io_uring ring{};
  if (io_uring_queue_init(queue_depth, &ring,
                          IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN) != 0) {
    throw std::runtime_error("cannot make a single-issuer ring");
  }
  {
    Buffers buffers{ring, first};
    unsigned block = 0;
    const auto read_batch = [&] {
      for (unsigned i = 0; i < queue_depth; ++i) {
        buffers.prepare(io_uring_get_sqe(&ring), file, first + std::size_t{i} * read_size,
                        std::size_t{block + i} * read_size, i);
      }
      io_uring_submit_and_wait(&ring, queue_depth);
      for (unsigned i = 0; i < queue_depth; ++i) {
        io_uring_cqe* done = nullptr;
        if (io_uring_wait_cqe(&ring, &done) != 0 || done->res != read_size) {
          throw std::runtime_error("a read failed");
        }
        io_uring_cqe_seen(&ring, done);
      }
      for (unsigned i = 0; i < queue_depth; ++i) {
        buffers.done(i);
        if (first[std::size_t{i} * read_size] != static_cast<char>(block + i)) {
          throw std::runtime_error("a read gave the wrong bytes");
        }
      }
      block = (block + queue_depth) % file_blocks;
    };
    read_batch();
    while (state.KeepRunningBatch(queue_depth)) {
      const double start = thread_seconds();
      read_batch();
      // Google Benchmark divides the mean time of a thread by the iterations of all.
      state.SetIterationTime((thread_seconds() - start) * state.threads());
    }
  }
  io_uring_queue_exit(&ring);
  close(file);
}

// A fixed count, since a tenth of a second of CPU time would be many seconds of the disk's.
template <class Buffers>
bool add_direct_reads() {
  for (const int threads : {1, 2}) {
    benchmark::RegisterBenchmark(("direct/" + std::to_string(threads)).c_str(),
                                 direct_reads<Buffers>)
        ->UseManualTime()
        ->Iterations(2048)
        ->Threads(threads);
  }
  return true;
}

}  // namespace bench
