#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <random>
#include <system_error>

#include "stream.hpp"

// Small, so that reading the sample costs little beside moving it; and no multiple of a block, so
// that a stale block never equals the right one.
constexpr std::size_t sample_period = 2 * block_size + 64;

void throw_errno(const std::string& what) {
  throw std::system_error{errno, std::generic_category(), what};
}

void write_all(int file, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(file, bytes.data(), bytes.size());
    if (count < 0) throw_errno("cannot write the output");
    bytes = bytes.subspan(count);
  }
}

std::size_t fill(std::span<std::byte> bytes, const Job& job, std::uint64_t sent, Partner& partner,
                 const std::function<ssize_t(std::span<std::byte>)>& read) {
  if (job.sample) {
    bytes = bytes.first(std::min(bytes.size(), job.size - sent));
    ::lseek(job.in, static_cast<off_t>(sent % sample_period), SEEK_SET);
  }
  std::size_t filled = 0;
  while (filled < bytes.size()) {
    pollfd input{.fd = job.in, .events = POLLIN};
    while (::poll(&input, 1, 100) == 0) partner.check_alive();
    const ssize_t count = read(bytes.subspan(filled));
    if (count < 0) throw_errno("cannot read the input");
    if (count == 0) break;
    filled += count;
  }
  return filled;
}

int scratch_file() {
  const char* chosen = std::getenv("TMPDIR");
  const std::string folder = chosen != nullptr && *chosen != '\0' ? chosen : "/tmp";
  std::string path = folder + "/pinyard-stream-XXXXXX";
  const int file = ::mkostemp(path.data(), O_CLOEXEC);
  if (file < 0) throw_errno("cannot make a scratch file in " + folder);
  ::unlink(path.c_str());
  return file;
}

// With O_NONBLOCK, io_uring reads such a file at once instead of on a worker thread.
int memory_file() {
  const int file = ::memfd_create("pinyard-stream", MFD_CLOEXEC);
  if (file < 0 || ::fcntl(file, F_SETFL, O_NONBLOCK) != 0) throw_errno("cannot make a memfd");
  return file;
}

// The file goes on for a block beyond the period, since io_uring hands the rest of a short read to
// a worker thread.
int make_sample(std::uint64_t size, Checksum& checksum) {
  std::vector<std::uint64_t> words(sample_period / 8);
  std::ranges::generate(words, std::mt19937_64{std::random_device{}()});
  const auto bytes = std::as_bytes(std::span{words});
  for (std::uint64_t summed = 0; summed < size; summed += bytes.size()) {
    checksum.add(bytes.first(std::min(bytes.size(), size - summed)));
  }
  const int file = memory_file();
  write_all(file, bytes);
  write_all(file, bytes.first(block_size));
  return file;
}

void Checksum::add(std::span<const std::byte> piece) {
  Checksum next = *this;  // a copy stays in registers, since `piece` cannot alias it
  const auto add_row = [&](const std::byte* row) {
#pragma GCC unroll 4
    for (std::size_t lane = 0; lane < sums_.size(); ++lane) {
      std::uint64_t word = 0;
      std::memcpy(&word, row + lane * sizeof word, sizeof word);
      next.sums_[lane] += word;
      next.sums_of_sums_[lane] += next.sums_[lane];
    }
  };
  for (; piece.size() >= sizeof(Lanes); piece = piece.subspan(sizeof(Lanes))) add_row(piece.data());
  if (!piece.empty()) {
    std::array<std::byte, sizeof(Lanes)> padded{};
    std::ranges::copy(piece, padded.begin());
    add_row(padded.data());
  }
  *this = next;
}

bool same_contents(int a, int b) {
  std::vector<char> ours(block_size);
  std::vector<char> theirs(block_size);
  for (off_t at = 0;;) {
    const ssize_t count = ::pread(a, ours.data(), block_size, at);
    if (count < 0 || ::pread(b, theirs.data(), block_size, at) != count) return false;
    if (count == 0) return true;
    if (std::memcmp(ours.data(), theirs.data(), count) != 0) return false;
    at += count;
  }
}

Progress::~Progress() {
  if (shown_at_ != 0) std::fputs("\r\033[K", stderr);
}

void Progress::add(std::size_t bytes) {
  bytes_ += bytes;
  if (!terminal_ || (shown_at_ != 0 && seconds() < shown_at_ + 0.1)) return;
  shown_at_ = seconds();
  std::string line = "\r\033[K" + std::to_string(bytes_ >> 20) + " MiB";
  if (total_ != 0) {
    const std::uint64_t percent = std::min(bytes_, total_) * 100 / total_;
    line += " [" + std::string(percent / 4, '#') + std::string(25 - percent / 4, '.') + "] " +
            std::to_string(percent) + "%";
  }
  std::fputs((line + " ").c_str(), stderr);
}
