#include <fcntl.h>
#include <poll.h>

#include <cstdlib>
#include <random>
#include <system_error>

#include "stream.hpp"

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

std::size_t fill(std::span<std::byte> bytes, int in, Partner& partner,
                 const std::function<ssize_t(std::span<std::byte>)>& read) {
  std::size_t filled = 0;
  while (filled < bytes.size()) {
    pollfd input{.fd = in, .events = POLLIN};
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

int make_sample(std::uint64_t size) {
  const int file = scratch_file();
  std::mt19937_64 random{std::random_device{}()};
  std::vector<std::uint64_t> words(block_size / 8);
  for (std::uint64_t made = 0; made < size; made += block_size) {
    for (std::uint64_t& word : words) word = random();
    write_all(file, std::as_bytes(std::span{words}).first(std::min(block_size, size - made)));
  }
  ::lseek(file, 0, SEEK_SET);
  return file;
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
