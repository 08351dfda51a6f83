// Streams a file from one process to another. The use of pinyard is all in send.cpp and
// receive.cpp; the rest starts processes, opens files and prints.
#pragma once

#include <unistd.h>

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
};

struct Sent {
  std::uint64_t bytes;
  double seconds;
  const char* method;
  pinyard::CacheStats cache;
};

Sent send_through_pool(const Job& job);
void receive_through_pool();

// ---- partner.cpp

struct AlreadyReported {};  // thrown when the partner has printed why it failed

// This program, started again in another role, with a pipe from us as its standard input.
class Partner {
 public:
  Partner(const char* role, int out);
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
std::size_t fill(std::span<std::byte> bytes, int in, Partner& partner,
                 const std::function<ssize_t(std::span<std::byte>)>& read);

int scratch_file();
int make_sample(std::uint64_t size);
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
