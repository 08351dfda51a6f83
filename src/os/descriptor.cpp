#include "os/descriptor.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "base/failure.hpp"

namespace pinyard::os {

void Descriptor::reset() noexcept {
  if (fd_ >= 0) ::close(release());
}

Result<Descriptor> open_file(std::string_view path, int flags, mode_t mode) {
  if (path.find('\0') != std::string_view::npos) {
    return fail(Errc::invalid, "the path ", Quoted{path}, " contains a null byte");
  }
  const std::string name{path};
  const auto fd = TEMP_FAILURE_RETRY(::open(name.c_str(), flags | O_CLOEXEC | O_NOCTTY, mode));
  if (fd < 0) return system_failure(errno, "cannot open ", Quoted{path});
  return Descriptor{static_cast<int>(fd)};
}

Result<Descriptor> duplicate(int fd) noexcept {
  Descriptor copy{::fcntl(fd, F_DUPFD_CLOEXEC, 3)};
  if (!copy) return system_failure(errno, "cannot duplicate descriptor ", fd);
  return copy;
}

Result<Descriptor> reopen(int fd, int flags) {
  return open_file(concat("/proc/thread-self/fd/", fd), flags);
}

Result<Descriptor> sealed_memfd(const char* name, std::size_t size, unsigned flags) noexcept {
  Descriptor file{::memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING | flags)};
  if (!file) return system_failure(errno, "cannot make ", Size{size}, " of shared memory");
  PINYARD_TRY(resize_file(file.get(), size));
  if (::fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return system_failure(errno, "cannot seal shared memory");
  }
  return file;
}

Result<void> resize_file(int fd, std::size_t size) noexcept {
  if (rlimit limit{}; ::getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur) {
    return fail_native(Errc::exhausted, EFBIG, Size{size}, " exceed the limit of ",
                       Size{limit.rlim_cur}, " on a file's size; raise ulimit -f");
  }
  if (TEMP_FAILURE_RETRY(::ftruncate(fd, static_cast<off_t>(size))) == 0) return {};
  return system_failure(errno, "cannot make a file of ", Size{size});
}

Result<std::size_t> file_size(int fd) noexcept {
  struct stat status {};
  if (::fstat(fd, &status) != 0) return system_failure(errno, "cannot examine descriptor ", fd);
  return static_cast<std::size_t>(status.st_size);
}

Result<std::string> read_file(std::string_view path, std::size_t limit) {
  auto file = open_file(path, O_RDONLY);
  PINYARD_TRY(file);
  std::string text;
  while (text.size() <= limit) {
    char piece[4096];
    const ssize_t count = TEMP_FAILURE_RETRY(::read(file->get(), piece, sizeof piece));
    if (count < 0) return system_failure(errno, "cannot read ", Quoted{path});
    if (count == 0) return text;
    text.append(piece, static_cast<std::size_t>(count));
  }
  return fail(Errc::invalid, Quoted{path}, " is longer than the limit of ", Size{limit});
}

}  // namespace pinyard::os
