#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <pinyard/result.hpp>

#include "base/cancellation.hpp"
#include "os/standard_fds.hpp"

namespace pinyard::os {

// Owns a file descriptor within a call; a KeptDescriptor is for longer. All of ours are closed on
// exec, and none is 0, 1 or 2.
class Descriptor {
 public:
  Descriptor() noexcept = default;
  // Moves a standard number out of the way; empty, with errno set, if that fails. Prefer
  // make_descriptor(), which never gets one.
  explicit Descriptor(int fd) noexcept;
  Descriptor(Descriptor&& other) noexcept : fd_{other.release()} {}
  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor() { reset(); }

  int get() const noexcept { return fd_; }
  explicit operator bool() const noexcept { return fd_ >= 0; }
  int release() noexcept { return std::exchange(fd_, -1); }
  void reset() noexcept;

 private:
  int fd_ = -1;
};

// Changes whenever a Descriptor gets this number, which shows that its earlier owner has lost it.
std::uint32_t turn_of_number(int fd) noexcept;

// Takes what `call` returns: a new descriptor, or a negative number and errno.
template <class Call>
Descriptor make_descriptor(Call call) noexcept {
  const CancelDeferred deferred;
  const StandardFdsReserved reserved;
  return Descriptor{static_cast<int>(call())};
}

Result<Descriptor> make_event() noexcept;  // a non-blocking eventfd
// Neither is a cancellation point.
bool raise_event(int event) noexcept;
void clear_event(int event) noexcept;

Result<Descriptor> open_file(std::string_view path, int flags, mode_t mode = 0);
Result<Descriptor> duplicate(int fd) noexcept;
// The same file under a new open file description, which has locks of its own.
Result<Descriptor> reopen(int fd, int flags);
// Zeroes that take memory only as they are touched, sealed so that nobody can change their size.
Result<Descriptor> sealed_memfd(const char* name, std::size_t size, unsigned flags = 0) noexcept;
// The same, not yet sealed.
Result<Descriptor> make_memfd(const char* name, std::size_t size, unsigned flags = 0) noexcept;

// Fails, where ftruncate() would raise SIGXFSZ.
Result<void> resize_file(int fd, std::size_t size) noexcept;
Result<std::size_t> file_size(int fd) noexcept;
// A whole file, such as one in /proc; invalid if it is longer than `limit`.
Result<std::string> read_file(std::string_view path, std::size_t limit);
// The names in a folder, without "." and "..".
Result<std::vector<std::string>> list_folder(std::string_view path);

}  // namespace pinyard::os
