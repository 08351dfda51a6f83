// Streams a file from one process to another. The use of pinyard is all in send.cpp and
// receive.cpp; the rest starts processes, opens files and prints.
#pragma once

#include <unistd.h>

#include <array>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include <pinyard/cache.hpp>

inline constexpr std::size_t block_size = 256 << 10;

struct Job {
  int in;
  int out;
  std::uint64_t size;  // 0 if unknown
  // `in` is a sample that is read round and round up to `size`, and `out` gets only a Checksum.
  bool sample = false;
};

struct Sent {
  std::uint64_t bytes;
  double seconds;
  const char* method;  // of registering, if any
  pinyard::CacheStats cache;
};

using Consumer = std::function<void(std::span<const std::byte>)>;

Sent send_through_pool(const Job& job);
void receive_through_pool(const Consumer& consume);

// ---- pipe.cpp: the same job without pinyard

Sent send_through_pipe(const Job& job);
void receive_through_pipe(const Consumer& consume);

// ---- partner.cpp

struct AlreadyReported {};  // thrown when the partner has printed why it failed

// This program, started again in another role, with a pipe from us as its standard input.
class Partner {
 public:
  Partner(const char* role, const Job& job);
  Partner(const Partner&) = delete;
  ~Partner();

  void pour(std::span<const std::byte> bytes);
  void tell(std::span<const std::byte> message);
  void check_alive();
  void finish();
  void finish(std::uint64_t total);

 private:
  void reap(int options);

  pid_t pid_ = 0;
  int pipe_ = -1;
};

// The partner's ends of tell() and finish(total).
std::vector<std::byte> hear();
void confirm_total(std::uint64_t received);

// ---- files.cpp

[[noreturn]] void throw_errno(const std::string& what);
void write_all(int file, std::span<const std::byte> bytes);

// Reads until `bytes` are full or the input ends, and watches the partner meanwhile.
std::size_t fill(std::span<std::byte> bytes, const Job& job, std::uint64_t sent, Partner& partner,
                 const std::function<ssize_t(std::span<std::byte>)>& read);

// Fletcher's sums, in four lanes. Every piece but the last must be a multiple of 32 bytes.
class Checksum {
 public:
  void add(std::span<const std::byte> piece);
  bool operator==(const Checksum&) const = default;

 private:
  using Lanes = std::array<std::uint64_t, 4>;

  Lanes sums_{};
  Lanes sums_of_sums_{};  // these depend on the order
};

int scratch_file();
int memory_file();
int make_sample(std::uint64_t size, Checksum& checksum);
bool same_contents(int a, int b);

// Counts bytes and time, and shows them on a terminal.
class Progress {
 public:
  explicit Progress(std::uint64_t total) : total_{total} {}
  Progress(const Progress&) = delete;
  ~Progress();

  void add(std::size_t bytes);
  std::uint64_t bytes() const { return bytes_; }
  double seconds() const { return std::chrono::duration<double>{Clock::now() - start_}.count(); }

 private:
  using Clock = std::chrono::steady_clock;

  const Clock::time_point start_ = Clock::now();
  const bool terminal_ = ::isatty(STDERR_FILENO) != 0;
  std::uint64_t total_;
  std::uint64_t bytes_ = 0;
  double shown_at_ = 0;
};
